"""The calibration pool that a run's strategy gets, and what the strategy says of it beforehand."""

from collections.abc import Sequence

from sim.core.samples import Sample
from sim.resolve.resolved import ResolvedConfig
from sim.tasks.base import Task
from strategies import Example
from strategies.calibration import CalibrationPool, Origin


def calibration_pool(
    resolved: ResolvedConfig, task: Task, samples: Sequence[Sample], examples: Sequence[Example]
) -> CalibrationPool:
    """Return `examples`, which are the answerable `samples`, as the pool for this run's strategy."""
    checks = [
        (task.example(sample.query, sample.answers, sample.scorer), _origin(task, sample))
        for sample in _checked(resolved, samples)
    ]
    return CalibrationPool(examples, checks)


def calibration_warnings(resolved: ResolvedConfig, task: Task, samples: Sequence[Sample]) -> list[str]:
    """Return what the strategy's parts cannot promise with these calibration samples."""
    origins = [_origin(task, sample) for sample in _checked(resolved, samples)]
    return [
        warning
        for part, options in resolved.parts.values()
        for warning in part.calibration_warnings(options, origins)
    ]


def _checked(resolved: ResolvedConfig, samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples on which a version can forget, or none if no part of the strategy reads them."""
    if not any(part.needs_calibration for part, _ in resolved.parts.values()):
        return []
    return [sample for sample in samples if sample.answers or sample.kind == "upstream"]


def _origin(task: Task, sample: Sample) -> Origin:
    return Origin(topic=sample.article or task.group(sample), is_upstream=sample.kind == "upstream")
