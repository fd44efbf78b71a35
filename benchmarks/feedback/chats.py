"""Deciding on a free-text chat log: python -m benchmarks.feedback.chats DATA OUT PART [URL]

SmolLM2-360M writes a clinical note for each of the shortest conversations of MTS-Dialog. Simulated users
compare it with the note that the dataset's authors wrote, and leave thumbs, comments and edits. Each row of a
comparison is then held against those notes, on all later queries, which no decision sees.

PART is `360m`, `1.7b-lora`, or with the URL of a server that runs SmolLM2-1.7B, `1.7b-endpoint` or `judge`.
"""

import json
import subprocess
import sys
from pathlib import Path
from random import Random

import pandas as pd

import sim
from benchmarks.feedback.results import save, with_interval
from sim.config.schema import ModelConfig
from sim.core.samples import Outcome
from sim.models.base import Request
from sim.models.writers import open_writer
from sim.scorers.agreement import agreement_of
from sim.scorers.graded import F1
from sim.scorers.llm import LLM
from sim.streams.users import comment_on
from sim.workflows.inspection import open_log
from strategies import Answer

SMALL, LARGE = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SYSTEM = "Write the clinical note for this conversation."
RUBRIC = "A good reply is a short clinical note that says what the patient said, and nothing more."
CHATS, FEWER_CHATS, REPLY_TOKENS = 500, 160, 48
LIKED_FROM = 0.3
RATED, EDITED, COMMENTED = 0.7, 0.35, 0.5
"""The chances of a thumb, and of an edit and a comment beside a thumbs-down."""
SHARED = ["model.precision=auto", f"model.max_answer_tokens={REPLY_TOKENS}", "compare.ship=false"]
SHARED += ["cluster.threads=1", "eval.every=100", "scorer=f1", f"f1.threshold={LIKED_FROM}"]


def conversations(data):
    table = pd.read_csv(data / "mts_dialog/train.csv.gz").drop_duplicates("dialogue")
    table["dialogue"] = table["dialogue"].map(
        lambda text: "\n".join(map(str.strip, text.splitlines())).strip()
    )
    table["note"] = table["section_text"].map(lambda text: " ".join(text.split()))
    short = table[table["note"].str.len() < 160].sort_values("dialogue", key=lambda texts: texts.str.len())
    return short.head(CHATS).sample(frac=1, random_state=0)


def write_logs(data, out):
    """Write the log and, for the larger model, its beginning."""
    table, rng = conversations(data), Random(0)
    chats = [
        [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
        for text in table["dialogue"]
    ]
    model = open_writer(ModelConfig(name=SMALL, precision="auto", max_answer_tokens=REPLY_TOKENS))
    module, prompts = model.load_to_serve("cpu"), list(map(model.chat_prompt, chats))
    replies = model.in_batches(
        prompts, len, 4096, lambda batch: model.complete(module, [*map(Request, batch)]), module
    )
    lines = []
    for number, (chat, reply, note) in enumerate(zip(chats, replies, table["note"], strict=True)):
        row = {"id": f"chat-{number}", "messages": chat, "reply": reply}
        is_rated, is_edited, is_commented = (rng.random() < chance for chance in (RATED, EDITED, COMMENTED))
        if is_rated:
            row["rating"] = "up" if F1().score(reply, [note]) >= LIKED_FROM else "down"
        if row.get("rating") == "down" and is_edited:
            row["correction"] = note
        if row.get("rating") == "down" and is_commented:
            row["comment"] = comment_on(Outcome(sim.Sample("", answers=(note,)), Answer(reply), False, False))
        lines.append(json.dumps(row) + "\n")
    (out / "fewer.jsonl").write_text("".join(lines[:FEWER_CHATS]))
    (out / "chats.jsonl").write_text("".join(lines))


def decide(data, part, log, out, *arguments):
    """Run one command, and save its decision beside the truth about each row."""
    command = [Path(sys.executable).with_name("evolvesim"), "compare", "--log", log, "--out", out / part]
    subprocess.run([*command, *SHARED, *arguments], check=True)
    comparison, table = sim.load(out / part), conversations(data)
    notes, decision = dict(zip(table["dialogue"], table["note"], strict=True)), comparison.recommendation
    estimates = decision.table.set_index("strategy")

    def truth(rows, column):
        return pd.Series(
            [100 * F1().score(row[column], [notes[row["question"]]]) for _, row in rows.iterrows()]
        )

    rows = []
    for label, (run,) in comparison.runs.items():
        ours, logged = truth(run.later, "prediction"), truth(run.later, "logged")
        liked = 100 * ((ours >= 100 * LIKED_FROM).astype(int) - (logged >= 100 * LIKED_FROM))
        rows.append(
            {"row": label, "advised": label == decision.strategy, "later_queries": len(ours)}
            | {"f1": ours.mean(), "logged_f1": logged.mean()}
            | with_interval("f1_over_logged", ours - logged)
            | with_interval("liked_over_logged", liked)
            | estimates.reindex([label]).iloc[0][["over_logged_low", "over_logged_high"]].to_dict()
            | {"added_tokens": run.queries.reindex(columns=["added_tokens"]).fillna(0).mean().item()}
            | {"kl": run.updates.reindex(columns=["kl"])["kl"].ffill().tail(1).sum()}
            | {"update_seconds": run.facts.seconds.update, "serve_seconds": run.facts.seconds.serve}
        )
    save("chats", rows, part=part)


def check_judge(log, **options):
    samples = [entry.sample for _, entry in open_log(log, []).entries()]
    agreement = agreement_of(LLM(LLM.Options(rubric=RUBRIC, **options)), samples)
    rates = [{"on": name, **vars(rate)} for name, rate in agreement if rate]
    save("judge", rates, judge=options["model"], decides=not agreement.is_no_better_than_chance)


def main(data, out, part, url=None):
    data, out = Path(data).absolute(), Path(out).absolute()
    out.mkdir(parents=True, exist_ok=True)
    log, fewer = out / "chats.jsonl", out / "fewer.jsonl"
    if not log.exists():
        write_logs(data, out)
    larger = [f"model.name={LARGE}", "stream.last_part=0.3", "stream.size=20"]
    if part == "360m":
        decide(data, part, log, out, f"model.name={SMALL}", "--strategies", "memory,few_shot,er@lora")
    elif part == "1.7b-lora":
        decide(data, part, fewer, out, *larger, "--strategies", "finetune@lora")
    elif part == "1.7b-endpoint":
        decide(data, part, fewer, out, *larger, f"model.endpoint={url}", "--strategies", "few_shot")
    else:
        check_judge(log, model=LARGE, endpoint=url)


if __name__ == "__main__":
    main(*sys.argv[1:])
