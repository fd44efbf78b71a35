"""Which questions get a stored answer: python -m benchmarks.memory_matching DATA [SET ...] [--encoder NAME]

Only the lookup runs, and no generator. The pairs in the two TSV files are invented and model-labelled. The
checks were developed on `development`, the last 200 facts of QAEdit and the first 4 articles of SQuAD 2.0,
so the other sets leave those out.
"""

import argparse
import csv
import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from sim.models.auxiliary import encoder_of_strategy, verifier_of_strategy
from sim.tasks.facts.task import Facts
from strategies import Answer, Episode, Example, Query
from strategies.memory import Memory

SETTINGS = {"defaults": {}, "task=facts": Facts.defaults["params.memory"]}
SQUAD_QUESTIONS = 600


@dataclass
class Probes:
    """What is stored, and what is then asked."""

    stored: list[Query]
    rephrasings: list[tuple[Query, Query]] = field(default_factory=list)
    """Each with the stored question whose answer it should get."""
    near_misses: dict[str, list[Query]] = field(default_factory=dict)
    """By kind, the questions that should get no stored answer."""
    calibration: list[str] = field(default_factory=list)
    """Without any, the threshold is `least_similarity`, which is the worst case for near misses."""


class Models:
    """The lookup's models. In the generator's place stands one that answers with an empty text."""

    def embeddings(self, texts, encoder):
        return encoder_of_strategy(encoder).embeddings(texts)

    def encoder_reads(self, text, encoder):
        return encoder_of_strategy(encoder).reads_whole(text)

    def entailment(self, pairs, verifier):
        return verifier_of_strategy(verifier).probabilities(pairs)

    def answer(self, queries):
        return [Answer("")] * len(queries)

    def are_right(self, answers, rows):
        return [False] * len(rows)

    def record(self, name, value):
        pass


def read_json(path: Path):
    with gzip.open(path) as file:
        return json.load(file)


def pairs(name: str) -> tuple[Probes, dict[Query, str]]:
    """Each pair has a context to itself, so that no other pair's entry answers."""
    probes = Probes([], near_misses=defaultdict(list))
    with Path(__file__).with_name(f"{name}.tsv").open(encoding="utf-8") as file:
        for number, row in enumerate(csv.DictReader(file, delimiter="\t")):
            stored, asked = Query(row["stored"], str(number)), Query(row["asked"], str(number))
            probes.stored.append(stored)
            if row["kind"] == "same":
                probes.rephrasings.append((asked, stored))
            else:
                probes.near_misses[row["kind"]].append(asked)
    return probes, {query: f"answer {query.context}" for query in probes.stored}


def qaedit(data: Path) -> tuple[Probes, dict[Query, str]]:
    records = read_json(data / "qaedit/QAEdit_inter_1k.json.gz")
    answers = {Query(record["prompt"]): record["target"] for record in records}
    unrelated = dict.fromkeys(near["loc"] for record in records for near in record["locality"])
    others = [text for text in unrelated if Query(text) not in answers]
    rephrasings = [(Query(record["rephrase"]), Query(record["prompt"])) for record in records[:800]]
    near_misses = {"unrelated": list(map(Query, others[1000:2000]))}
    return Probes(list(answers), rephrasings, near_misses, calibration=others[:1000]), answers


def counterfact(data: Path) -> tuple[Probes, dict[Query, str]]:
    records = read_json(data / "counterfact/counterfact-edit.json.gz")
    answers = {Query(record["prompt"]): record["target_new"] for record in records[:1000]}
    rephrasings = [(Query(record["rephrase_prompt"]), Query(record["prompt"])) for record in records[:1000]]
    tested, spare = (
        [text for record in part if Query(text := record["locality_prompt"]) not in answers]
        for part in (records[:1000], records[1000:2000])
    )
    return Probes(list(answers), rephrasings, {"neighbour": list(map(Query, tested))}, spare), answers


def squad2(data: Path) -> tuple[Probes, dict[Query, str]]:
    """Crowd workers wrote each unanswerable question to resemble its paragraph's answerable ones."""
    answers, unanswerable = {}, []
    for article in read_json(data / "squad2/dev-v2.0.json.gz")["data"][4:]:
        for paragraph in article["paragraphs"]:
            for record in paragraph["qas"]:
                query = Query(record["question"].strip(), paragraph["context"])
                if record["is_impossible"]:
                    unanswerable.append(query)
                else:
                    answers[query] = record["answers"][0]["text"]
    asked = Random(0).sample(unanswerable, SQUAD_QUESTIONS)
    return Probes(list(answers), near_misses={"unanswerable": asked}), answers


def lookups(probes: Probes, answers: dict[Query, str], options: dict) -> Iterator[tuple[str, object]]:
    checks = [Example((), (), ("",), question=text) for text in probes.calibration]
    memory = Memory(Memory.Options(**options), Models(), [], checks)
    memory.start()
    rows = [Example((), (), (answers[query],), **query.asked) for query in probes.stored]
    memory.after_update(Episode(1, rows, []))
    lookup = memory.lookup if checks else replace(memory.lookup, threshold=memory.options.least_similarity)
    yield "exact", replace(lookup, threshold=2.0)
    yield "verify=false", replace(lookup, verify=False)
    yield "verified", lookup


def main() -> None:
    sets = {
        "development": lambda _: pairs("development"),
        "held_out": lambda _: pairs("held_out"),
        "squad2": squad2,
        "qaedit": qaedit,
        "counterfact": counterfact,
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=list(sets))
    parser.add_argument("--encoder", default=Memory.Options().encoder)
    arguments = parser.parse_args()
    for name in arguments.sets:
        probes, answers = sets[name](arguments.data)
        for setting, options in SETTINGS.items():
            for label, lookup in lookups(probes, answers, options | {"encoder": arguments.encoder}):
                print(f"{name}, {setting}, {label}: {summary(lookup, probes, answers)}", flush=True)


def summary(lookup, probes: Probes, answers: dict[Query, str]) -> str:
    def replies(queries: list[Query]) -> list[str]:
        return [answer.text for answer in lookup.respond(queries, Models())]

    given = replies([asked for asked, _ in probes.rephrasings])
    right = sum(text == answers[stored] for text, (_, stored) in zip(given, probes.rephrasings, strict=True))
    wrong = {kind: sum(map(bool, replies(queries))) for kind, queries in probes.near_misses.items()}
    kinds = ", ".join(f"{kind} {count}/{len(probes.near_misses[kind])}" for kind, count in wrong.items())
    total = sum(map(len, probes.near_misses.values()))
    return f"rephrasings {right}/{len(given)}; near misses {sum(wrong.values())}/{total} ({kinds})"


if __name__ == "__main__":
    main()
