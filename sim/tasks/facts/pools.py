"""Dealing facts, and the questions that test them, to a run's pools."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.pools import Fitter, PoolRules, Pools, StreamPool, by_turns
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
        return list(dict.fromkeys(text for each in self.corrections for text in getattr(each, field)))

    def sample(self, question: str | None = None, id_suffix: str = "") -> Sample:
        """Return its own question, or a rephrasing, with all of its answers over time."""
        first = self.corrections[0]
        return Sample(
            question or first.question,
            answers=self.corrections[-1].answers,
            id=first.id + id_suffix,
            article=self.key,
            history=tuple((each.time, each.answers) for each in self.corrections),
        )


def facts_of(corrections: Iterable[Correction], split_seed: int) -> list[Fact]:
    """Return the facts in a seeded order. A correction without a time comes before those that have one."""
    by_question = defaultdict(list)
    for each in corrections:
        by_question[each.input_key].append(each)
    facts = []
    for key in sorted(by_question, key=lambda key: digest(split_seed, key)):
        own = [each for each in by_question[key] if not each.split] or by_question[key][:1]
        facts.append(
            Fact(_merged(sorted(own, key=lambda each: -math.inf if each.time is None else each.time)))
        )
    return facts


def split_facts(facts: Sequence[Fact], test_size: int) -> dict[str, list[Fact]]:
    """Return the facts for testing, and those for tuning."""
    usual = [fact for fact in facts if not fact.corrections[0].split]
    spare = [fact for fact in facts if fact.corrections[0].split]
    return {"test": usual[:test_size], "validation": (usual[test_size:] or spare)[:test_size]}


def build_pools(task: PoolRules, split: dict[str, list[Fact]], unrelated: Sequence[str], room: int) -> Pools:
    """Return the pools of a stream that has `room` for this many corrections."""
    config, fitter, chosen = task.config, Fitter(task), split[task.config.eval.pool]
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
        samples = (Sample(text, id=digest(text)) for text in questions[: config.data.pool_size])
        blank = (replace(each, judged=False, is_agreement=True) for each in samples)
        return list(fitter.labelled("upstream", source, blank))

    rephrasings = {fact.key: fresh(fact.questions("rephrased")) for fact in every}
    related = {fact.key: fresh(fact.questions("related")) for fact in every}
    streamed, held_out = [], []
    for number, fact in enumerate(facts, 1):
        own = [fact.sample(text, f"/{place}") for place, text in enumerate(rephrasings[fact.key], 1)]
        cut = int(number % REPHRASED_IN_STREAM == 0) if len(own) == 1 else len(own) // 2
        streamed += own[:cut]
        held_out.append(own[cut:])

    # A test set takes its own facts' neighbours first, and a quarter of all questions at most.
    order = sorted(unrelated, key=lambda text: digest(config.data.split_seed, text))
    size = math.ceil(len({Sample(text).input_key for text in order} - taken) / 4)
    unchanged = {}
    for pool, own_facts in split.items():
        before, own_first = set(taken), by_turns(fact.questions("unrelated") for fact in own_facts)
        unchanged[pool] = fresh([*own_first, *order])[: size * bool(own_facts)]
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
    memory, calibration = unjudged("unrelated", left[cut:]), unjudged("unrelated", left[:cut])
    return Pools(sets, stream, memory, calibration, {name: dict(own) for name, own in fitter.counts.items()})


def _merged(corrections: Sequence[Correction]) -> list[Correction]:
    """Join a correction to the one before it, if it has the same time or the same answers."""
    merged = [corrections[0]]
    for each in corrections[1:]:
        if each.time == merged[-1].time or each.answers == merged[-1].answers:
            last = merged.pop()
            tests = {
                name: getattr(last, name) + getattr(each, name)
                for name in ("rephrased", "unrelated", "related")
            }
            each = replace(last, answers=each.answers, **tests)
        merged.append(each)
    return merged
