"""Made-up dialogues and web pages, as files."""

import json

from sim.tasks.qa import generated


def parlai(count):
    lines, replies = (
        [],
        [row.context.split(". ")[0] for row in generated.records("evolving")[: 3 * count + 3]],
    )
    for number in range(count):
        lines += [f"1 your persona: i am number {number}.", "2 your persona: i like tea."]
        for turn in range(3):
            reply = f"yes, {number} {turn}"
            candidates = "|".join([*replies[3 * number + turn :][:3], reply])
            lines.append(f"{turn + 3} hello {number} {turn}?\t{reply}\t\t{candidates}")
    return "\n".join(lines) + "\n"


def write_data(folder):
    """The settings that name the files."""
    (folder / "talks.txt").write_text(parlai(30))
    pages = (json.dumps({"text": row.context}) for row in generated.records("upstream")[:60])
    (folder / "web.jsonl").write_text("\n".join(pages))
    lists = {"upstream": [str(folder / "web.jsonl")], "evolving": [str(folder / "talks.txt")]}
    return {f"data.{role}": files for role, files in lists.items()} | {"data.corpus": "none"}
