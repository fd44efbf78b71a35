"""How many requests a run may send to endpoints, for the user to see before it starts."""

from collections.abc import Iterator, Sequence

from sim.core.wording import counted
from sim.data.pools import Pools
from sim.resolve.resolved import ResolvedConfig
from sim.tasks.base import Task


def describe_requests(task: Task, pools: Pools, runs: Sequence[ResolvedConfig]) -> Iterator[str]:
    """Yield a sentence for each endpoint that these runs ask, with about the most requests that it gets."""
    runs = [run for run in runs if not run.is_serving]
    answers = sum(_answers(run, pools) for run in runs) + sum(not row.judged for row in pools.labelled)
    logged = sum(bool(sample.logged) for sample in (*pools.stream.log, *pools.stream.later))
    counts = [
        ("model", task.config.model.endpoint, answers),
        ("judge", task.judge.scorer.endpoint, answers + 2 * logged * len(runs)),
    ]
    limit = task.config.requests.limit
    cap = "requests.limit=N sets a cap" if limit is None else f"It stops at requests.limit={limit}"
    for role, endpoint, count in counts:
        if endpoint and runs:
            yield (
                f"Requests to the {role} at {endpoint}: at most about {count:,}, for "
                f"{counted(len(runs), 'run')}. None is sent twice. {cap}."
            )


def _answers(run: ResolvedConfig, pools: Pools) -> int:
    """Return about the most answers that one run asks of its versions."""
    config, stream = run.config, pools.stream
    episodes = config.stream.episodes
    served = len(stream.log) or episodes * config.stream.size
    tested = sum(min(len(samples), config.eval.size) for samples in pools.held_out.values())
    if not run.learns:
        return served + tested + len(stream.later)
    errors = sum(sample.judged for sample in stream.log) if stream.log else served
    interim = sum(min(len(samples), config.eval.least_size) for samples in pools.held_out.values())
    gate = min(len(pools.calibration), config.gate.size) if config.gate.limits else 0
    evaluations = (episodes - 1) // config.eval.every
    return served + errors + tested + evaluations * interim + episodes * gate + len(stream.later)
