"""The latest corrections that a deployment has learned, on which the gate tests the next versions."""

from collections.abc import Sequence
from dataclasses import dataclass

from sim.core.samples import Sample
from sim.runtime.deployment.schedule import Pending
from strategies.feedback import UNSERVED


@dataclass(frozen=True)
class Correction:
    """A corrected query with its right answers, and the version that learned it."""

    sample: Sample
    version: int


def corrected_samples(entries: Sequence[Pending]) -> list[Sample]:
    """Return the queries that this feedback corrects, each once and with its newest right answers."""
    samples = _labelled([entry for entry in entries if entry.is_error])
    return list({sample.input_key: sample for sample in samples}.values())


def still_standing(corrections: Sequence[Correction], entries: Sequence[Pending]) -> list[Correction]:
    """Return the corrections whose queries this newer feedback does not give another answer."""
    newer = {sample.input_key: sample.answers for sample in _labelled(entries)}
    return [
        correction
        for correction in corrections
        if newer.get(correction.sample.input_key, correction.sample.answers) == correction.sample.answers
    ]


def with_learned(
    corrections: Sequence[Correction], learned: Sequence[Pending], version: int, most: int
) -> list[Correction]:
    """Return the latest `most` corrections, once a version has learned this feedback."""
    new = [Correction(sample, version) for sample in corrected_samples(learned)]
    by_query = {entry.sample.input_key: entry for entry in (*still_standing(corrections, learned), *new)}
    return sorted(by_query.values(), key=lambda entry: entry.version)[-most:] if most else []


def sample_of(entry: Pending) -> Sample | None:
    """Return the served query that feedback is about, with its right answers, if it gives any."""
    if entry.example is None or entry.feedback.id == UNSERVED:
        return None
    return Sample(**entry.example.query.asked, answers=entry.example.answers, scorer=entry.example.scorer)


def _labelled(entries: Sequence[Pending]) -> list[Sample]:
    return [sample for sample in map(sample_of, entries) if sample]
