"""Splitting facts, and the questions that test them, into a run's pools."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.pools import Fitter, PoolRules, Pools, StreamPool, by_turns
from sim.data.split import shuffled
from sim.tasks.facts.layouts import Correction

REPHRASED_IN_STREAM = 12
"""One in this many of the facts with a single rephrasing gives it to the stream, and not to the test set."""
CALIBRATION_SHARE = 0.7
"""The share of the unrelated questions beside the test sets that sets thresholds. The rest are replayed."""


@dataclass(frozen=True)
class Fact:
    """All corrections of one question, the oldest first."""

    corrections: Sequence[Correction]

    @property
    def key(self) -> str:
        return self.corrections[0].input_key

    def questions(self, field: str) -> list[str]:
        """Return its questions of one kind, such as `rephrased`."""
        return list(
            dict.fromkeys(text for correction in self.corrections for text in getattr(correction, field))
        )

    def sample(self, question: str | None = None, id_suffix: str = "") -> Sample:
        """Return its own question, or a rephrasing, with all of its answers over time."""
        first = self.corrections[0]
        return Sample(
            question or first.question,
            answers=self.corrections[-1].answers,
            id=first.id + id_suffix,
            article=self.key,
            history=tuple((correction.time, correction.answers) for correction in self.corrections),
        )


def facts_of(corrections: Iterable[Correction], split_seed: int) -> list[Fact]:
    """Return the facts in a seeded order. A correction without a time comes before those that have one."""
    by_question = defaultdict(list)
    for correction in corrections:
        by_question[correction.input_key].append(correction)
    facts = []
    for key in shuffled(by_question, split_seed):
        history = [correction for correction in by_question[key] if not correction.split]
        history.sort(key=lambda correction: -math.inf if correction.time is None else correction.time)
        facts.append(Fact(_merged(history or by_question[key][:1])))
    return facts


def split_facts(facts: Sequence[Fact], test_size: int) -> dict[str, list[Fact]]:
    """Return the facts for testing, and those for tuning."""
    usual = [fact for fact in facts if not fact.corrections[0].split]
    spare = [fact for fact in facts if fact.corrections[0].split]
    return {"test": usual[:test_size], "validation": (usual[test_size:] or spare)[:test_size]}


def build_pools(task: PoolRules, split: dict[str, list[Fact]], unrelated: Sequence[str], room: int) -> Pools:
    """Return the pools of a stream that has `room` for this many corrections."""
    config = task.config
    fitter = Fitter(task)
    chosen = split[task.config.eval.pool]
    if not chosen:
        raise InputError(
            f"All {len(split['test']):,} facts are test facts, so none are left for tuning. "
            "Set a lower facts.test_size."
        )
    totals = accumulate(len(fact.corrections) for fact in chosen)
    facts = [fact for fact, total in zip(chosen, totals, strict=True) if total <= room] or chosen[:1]
    every = list(chain(*split.values()))
    taken = {fact.key for fact in every}

    def fresh(questions: Iterable[str]) -> list[str]:
        """Return the questions that no earlier call has, since each belongs to one pool."""
        found = {key: text for text in questions if (key := Sample(text).input_key) not in taken}
        taken.update(found)
        return list(found.values())

    def corrected(source: str, samples: Iterable[Sample]) -> list[Sample]:
        return list(fitter.labelled("evolving", source, samples))

    def unjudged(source: str, questions: Sequence[str]) -> list[Sample]:
        texts = questions[: config.data.pool_size]
        samples = (Sample(text, id=digest(text), judged=False, is_agreement=True) for text in texts)
        return list(fitter.labelled("upstream", source, samples))

    rephrasings = {fact.key: fresh(fact.questions("rephrased")) for fact in every}
    related = {fact.key: fresh(fact.questions("related")) for fact in every}
    streamed, held_out = [], []
    for number, fact in enumerate(facts, 1):
        samples = [fact.sample(text, f"/{place}") for place, text in enumerate(rephrasings[fact.key], 1)]
        cut = 1 if len(samples) == 1 and number % REPHRASED_IN_STREAM == 0 else len(samples) // 2
        streamed += samples[:cut]
        held_out.append(samples[cut:])

    # A test set takes its own facts' neighbours first, and a quarter of all questions at most.
    order = shuffled(unrelated, config.data.split_seed)
    size = math.ceil(len({Sample(text).input_key for text in order} - taken) / 4)
    unchanged = {}
    for pool, pool_facts in split.items():
        before = set(taken)
        neighbours = by_turns(fact.questions("unrelated") for fact in pool_facts)
        unchanged[pool] = fresh([*neighbours, *order])[:size] if pool_facts else []
        taken = before | {Sample(text).input_key for text in unchanged[pool]}
    left = fresh(order)
    cut = math.ceil(CALIBRATION_SHARE * len(left))

    asked, cap = corrected("corrections", (fact.sample() for fact in facts)), config.eval.size
    sets = {
        "kept": asked,
        "rephrased": corrected("rephrasings", by_turns(held_out)),
        "unchanged": unjudged("unrelated", unchanged[config.eval.pool][:cap]),
        "related": unjudged("related", by_turns(related[fact.key] for fact in facts)[:cap]),
    }
    stream = StreamPool((), asked + corrected("rephrasings", streamed), {})
    memory = unjudged("unrelated", left[cut:])
    calibration = unjudged("unrelated", left[:cut])
    return Pools(sets, stream, memory, calibration, fitter.counts)


def _merged(corrections: Sequence[Correction]) -> list[Correction]:
    """Join a correction to the one before it, if it has the same time or the same answers."""
    merged = [corrections[0]]
    for correction in corrections[1:]:
        last = merged[-1]
        if correction.time == last.time or correction.answers == last.answers:
            merged[-1] = replace(
                last,
                answers=correction.answers,
                rephrased=last.rephrased + correction.rephrased,
                unrelated=last.unrelated + correction.unrelated,
                related=last.related + correction.related,
            )
        else:
            merged.append(correction)
    return merged
