"""Make two logs of real queries with simulated feedback, and check a model on queries that neither has.

python -m benchmarks.deciding.real_logs DATA OUT           writes OUT/chat.jsonl and OUT/qa.csv
python -m benchmarks.deciding.real_logs DATA OUT MODEL...  prints each chat model's accuracy on unseen traffic
"""

import gzip
import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pandas as pd
from platformdirs import user_cache_path

import sim
from sim.config.layers import Layer
from sim.data.logs.chats import as_query
from sim.resolve.components import task_of, validated
from sim.results.run import Run
from sim.runtime.versions.version import Version
from sim.tasks.reading import read_source
from strategies import Query

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DESKS = {"banking": "banking", "kitchen_and_dining": "food", "auto_and_commute": "cars", "travel": "travel"}
DESKS |= {"work": "work", "credit_cards": "cards"}
EXAMPLES = [("book me a flight", "travel"), ("how do i boil rice", "food")]
CHAT_ROWS, QA_ROWS, UNSEEN = 2000, 1000, 300
CORRECTED, THUMBED_DOWN, THUMBED_UP = 0.2, 0.1, 0.15
"""The chances of each kind of feedback: two on a wrong reply, and one on a right one."""


def conversation(text):
    system = f"Name the topic in one word: {', '.join(DESKS.values())}."
    turns = [("system", system)]
    turns += [turn for asked, desk in EXAMPLES for turn in (("user", asked), ("assistant", desk))]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", text)]]


def requests(data, split, count):
    """CLINC150's requests of six domains, each with its desk."""
    domains = json.loads((data / "clinc150/domains.json").read_text())
    desks = {intent: desk for domain, desk in DESKS.items() for intent in domains[domain]}
    rows = json.loads(gzip.decompress((data / "clinc150/data_oos_plus.json.gz").read_bytes()))[split]
    return Random(0).sample([(text, desks[intent]) for text, intent in rows if intent in desks], count)


def replies(model, texts):
    task = task_of(
        validated([Layer({"task": "generate", "model": {"name": model, "max_answer_tokens": 16}})])
    )
    queries = [Query(*as_query(conversation(text), None)) for text in texts]
    return [answer.text for answer, _ in Version.initial(task.opened(), "cpu", 16384).answer(queries)]


def moment(number):
    return (datetime(2026, 11, 1, tzinfo=UTC) + timedelta(minutes=21 * number)).isoformat()


def write_chat_log(data, out):
    rng, rows, right = Random(0), [], 0
    texts, desks = zip(*requests(data, "train", CHAT_ROWS), strict=True)
    for number, (text, desk, reply) in enumerate(zip(texts, desks, replies(CHAT_MODEL, texts), strict=True)):
        messages = [*conversation(text), {"role": "assistant", "content": reply}]
        row, luck = {"id": f"chat-{number}", "timestamp": moment(number), "messages": messages}, rng.random()
        if sim.score(reply, desk):
            right += 1
            row |= {"rating": "up"} if luck < THUMBED_UP else {}
        elif luck < CORRECTED + THUMBED_DOWN:
            row |= {"rating": "down"} | ({"correction": desk} if luck < CORRECTED else {})
        rows.append(row)
    (out / "chat.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    print(f"The logged replies are right on {right / len(rows):.1%} of all traffic.")


def write_qa_log(data, out):
    """Questions of SQuAD, which those of Natural Questions replace over time. Half have their answer."""
    task, rng = task_of(validated([Layer({"model": {"name": "google-t5/t5-small"}})])), Random(0)
    old, new = (
        rng.sample([row for row in read_source(task, str(data / name)) if len(row.context) < 800], QA_ROWS)
        for name in ("squad1/dev-v1.1.json.gz", "mrqa/NaturalQuestionsShort.jsonl.gz")
    )
    samples = [
        (new if rng.random() < 2 * number / QA_ROWS - 0.3 else old)[number] for number in range(QA_ROWS)
    ]
    rows = [
        (moment(number), sample.question, sample.context, sample.answers[0] if rng.random() < 0.5 else "")
        for number, sample in enumerate(samples)
    ]
    pd.DataFrame(rows, columns=["Time", "Question", "Context", "Answer"]).to_csv(out / "qa.csv", index=False)


def decision_on_chats(data, scratch):
    """Yield the time and the memory of the default comparison on those chats, with its model to ship."""
    folder = user_cache_path("evolvesim") / "benchmark-chats"
    if not (folder / "chat.jsonl").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_chat_log(Path(data), folder)
    command = [Path(sys.executable).with_name("evolvesim"), "compare", "--log", folder / "chat.jsonl"]
    command += [f"model.name={CHAT_MODEL}", "--out", scratch / "decision"]
    started, process = time.perf_counter(), subprocess.Popen(command, stdout=sys.stderr)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    yield "minutes", (time.perf_counter() - started) / 60
    yield "gigabytes", usage.ru_maxrss / 1e6  # Linux counts kilobytes.
    runs = [Run(file.parent).facts.seconds for file in (scratch / "decision").rglob("summary.json")]
    for kind in ("serve", "update", "evaluate"):
        yield f"minutes to {kind}", sum(getattr(seconds, kind) for seconds in runs) / 60


if __name__ == "__main__":
    data, out, models = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    for model in models:
        texts, desks = zip(*requests(data, "test", UNSEEN), strict=True)
        print(f"{model}: {sum(map(sim.score, replies(model, texts), desks)) / UNSEEN:.1%}")
    if not models:
        out.mkdir(parents=True, exist_ok=True)
        write_qa_log(data, out)
        write_chat_log(data, out)
