"""The labelled sets of a run: the split's samples, fitted to the model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, product, zip_longest
from typing import Any, Protocol, TypeVar

from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.samples import Kind, Sample
from sim.data.logs.events import ServedLog
from sim.data.logs.parts import split_log
from sim.data.sources import Corpus
from sim.data.split import Split, shares_articles, split_corpus

T = TypeVar("T")
LOG = "stream.log"
LATER, CALIBRATION = "later", "calibration"
"""The sets that a held-out part of a log adds: that part, and the pool to choose a strategy on."""

BySource = Mapping[str, Sequence[Sample]]


class PoolRules(Protocol):
    """The part of a task that pools are built with. `Task` describes the methods."""

    config: Config

    def group(self, sample: Sample) -> str: ...

    def truncate_labelled(self, sample: Sample) -> Sample | None: ...

    def truncate_live(self, sample: Sample) -> Sample: ...

    def test_sets(self, upstream: BySource, evolving: BySource, ood: BySource) -> dict[str, list[Sample]]: ...


@dataclass(frozen=True)
class StreamPool:
    """The samples that a stream may draw on."""

    upstream: Sequence[Sample]
    evolving: Sequence[Sample]
    ood: BySource
    log: Sequence[Sample] = field(default_factory=list)
    """The user's own queries. With a log, the other three are empty."""
    served: ServedLog | None = None
    """A server's traffic. With it, all the others are empty."""
    later: Sequence[Sample] = field(default_factory=list)
    """The log's held-out queries, if they have logged replies. They are not served, and get no feedback."""

    def copy(self) -> "StreamPool":
        """Return the same samples in new lists."""
        ood = {source: list(samples) for source, samples in self.ood.items()}
        return replace(
            self, upstream=list(self.upstream), evolving=list(self.evolving), ood=ood, log=list(self.log)
        )


@dataclass(frozen=True)
class Pools:
    """A run's samples. No group of them is in two pools."""

    held_out: Mapping[str, Sequence[Sample]]
    """The test sets by name. Any prefix of one is a fair sample."""
    stream: StreamPool
    memory: Sequence[Sample]
    calibration: Sequence[Sample]
    fitting: Mapping[str, Mapping[str, int]]
    """For each source, how many samples were kept whole, shortened and skipped."""
    seen_in_log: int = 0
    """How many samples left the test sets and the calibration pool, because the log has their group."""
    shares_articles: bool = False
    """Whether a source has too few articles to give each held-out pool its own."""
    recurs_in_log: bool = False
    """Whether the held-out samples of the log's first part have groups that the run gets feedback on."""
    spare: Sequence[Sample] = ()
    """The upstream samples that would have been streamed or used for tuning, had there been no log."""

    @property
    def labelled(self) -> list[Sample]:
        """The samples of the test sets, the memory and the calibration pool."""
        return [*chain(*self.held_out.values(), self.memory, self.calibration)]

    def new_traffic(self, count: int) -> list[Sample]:
        """Return held-out samples of the kinds that the stream brings, or else of the calibration pool."""
        new = [sample for sample in interleave(self.held_out) if sample.kind != "upstream"]
        usable = (sample for sample in (*new, *self.calibration) if sample.judged and not sample.flaw)
        return list(islice(usable, count))

    def without_upstream_tests(self) -> "Pools":
        """Return the pools with the upstream test samples as spare ones, but for a published test split."""
        tested = self.held_out.get("ukr", ())
        freed = {sample for sample in tested if not sample.split}
        held_out = {name: [row for row in rows if row not in freed] for name, rows in self.held_out.items()}
        spare = [*self.spare, *(sample for sample in tested if sample in freed and not sample.flaw)]
        return replace(self, held_out=held_out, spare=spare)

    def relabelled(self, change: Callable[[Sample], Sample | None]) -> "Pools":
        """Return the pools with each of those samples changed, or left out where `change` gives None."""

        def changed(samples: Sequence[Sample]) -> list[Sample]:
            return list(filter(None, map(change, samples)))

        held_out = {name: changed(samples) for name, samples in self.held_out.items()}
        return replace(
            self, held_out=held_out, memory=changed(self.memory), calibration=changed(self.calibration)
        )


class Fitter:
    """A helper that fits samples to the model, gives them their kind, and counts how that went."""

    def __init__(self, task: PoolRules) -> None:
        self.task = task
        self.counts: dict[str, dict[str, int]] = {}

    def labelled(self, role: str, source: str, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield those of a source's samples that can be made to fit."""
        counts = self._counts_of(source)
        for fitted in map(self.task.truncate_labelled, samples):
            counts["skipped" if fitted is None else "shortened" if fitted.shortened else "whole"] += 1
            if fitted is not None:
                kind: Kind = "ood" if role == "ood" else "upstream"
                yield replace(
                    fitted, kind=_kind_by_answer(fitted) if role == "evolving" else kind, source=source
                )

    def logged(self, sample: Sample) -> Sample:
        """Return a query of the log as a live model would read it."""
        fitted = self.task.truncate_live(sample)
        kind = _kind_by_answer(fitted)
        if sample.judged and sample.kind in ("answerable", "unanswerable") and sample.kind != kind:
            raise InputError(
                f"In {LOG}, the row with the id {sample.id} is of the kind {sample.kind}, "
                f"but has {'an' if fitted.answers else 'no'} answer."
            )
        self._counts_of(LOG)["shortened" if fitted.shortened else "whole"] += 1
        return replace(fitted, kind=sample.kind or kind, source=LOG)

    def _counts_of(self, source: str) -> dict[str, int]:
        return self.counts.setdefault(source, {"whole": 0, "shortened": 0, "skipped": 0})


def build_pools(task: PoolRules, corpus: Corpus, log: Sequence[Sample] = ()) -> Pools:
    """Split a corpus into pools. A log takes the place of the stream's, and no test set overlaps it."""
    config = task.config
    fitter = Fitter(task)
    split = _split(task, corpus)
    logged = list(map(fitter.logged, log))
    # Both before and after shortening, since either side may be a shortened copy of the other.
    in_log = set(map(task.group, [*log, *logged]))
    dropped: list[Sample] = []
    tested = config.eval.pool
    unused = [pool for pool in ("stream", "validation_stream", "validation") if logged and pool != tested]

    def unseen(samples: Iterable[Sample], pool: str) -> Iterator[Sample]:
        for sample in samples:
            if not in_log or pool == "memory" or task.group(sample) not in in_log:
                yield sample
            elif pool not in unused:
                dropped.append(sample)

    def take(pool: str, *roles: str) -> BySource:
        taken = {}
        for role in roles:
            for source, samples in split[pool][role].items():
                fitted = unseen(fitter.labelled(role, source, unseen(samples, pool)), pool)
                if kept := list(islice(fitted, config.data.pool_size)):
                    taken[source] = kept
        return taken

    evolving = take(tested, "evolving")
    upstream = take(tested, "upstream", "upstream_test")
    of_log = split_log(config, logged, task.group)
    tested_in_log = of_log.test if tested == "test" else of_log.calibration
    if tested_in_log:
        upstream = {LOG: tested_in_log}
    held_out = task.test_sets(upstream, evolving or {LOG: of_log.later}, take(tested, "ood"))
    served = "stream" if tested == "test" else "validation_stream"
    if logged:
        stream = StreamPool((), (), {}, of_log.replayed, later=of_log.all_later)
    else:
        stream = StreamPool(
            interleave(take(served, "upstream")), interleave(take(served, "evolving")), take(served, "ood")
        )
    memory = [sample for sample in interleave(take("memory", "upstream")) + of_log.memory if not sample.flaw]
    calibration = (
        interleave(take("calibration", "upstream", "upstream_test", "evolving")) + of_log.calibration
    )
    if config.stream.holds_out:
        held_out[LATER] = of_log.later
    if config.stream.holds_out and tested == "test":
        held_out[CALIBRATION] = [sample for sample in calibration if sample.kind == "upstream"]
    spare = [sample for pool in unused for sample in interleave(take(pool, "upstream")) if not sample.flaw]
    if not logged:
        _require_upstream(
            {tested: interleave(upstream), "stream": stream.upstream, "replay memory": memory}, fitter
        )
    return Pools(
        held_out,
        stream,
        memory,
        calibration,
        fitting=fitter.counts,
        seen_in_log=len(dropped),
        shares_articles=shares_articles(split),
        recurs_in_log=of_log.recurs,
        spare=spare,
    )


def _require_upstream(pools: BySource, fitter: Fitter) -> None:
    """Raise an error that names the likeliest cause if one of these pools is empty."""
    empty = next((name for name, samples in pools.items() if not samples), None)
    if empty is None:
        return
    skipped = sum(counts["skipped"] for counts in fitter.counts.values())
    if empty == "replay memory" and all(sample.flaw for sample in pools["stream"]):
        cause = "the tokenizer of model.name cannot spell the answers of data.upstream"
    elif skipped:
        cause = f"{skipped} records do not fit model.max_input_tokens or model.max_answer_tokens"
    else:
        cause = "the upstream data has too few distinct inputs or contexts that no other data list holds"
    raise InputError(f"The {empty} pool has no upstream item: {cause}.")


def with_served(task: PoolRules, pools: Pools, log: ServedLog) -> Pools:
    """Return the pools with a server's traffic as their stream. Its queries leave the test sets.

    The memory and the calibration pool stay as the server had them.
    """
    fitter = Fitter(task)
    episodes = [list(map(fitter.logged, samples)) for samples in log.episodes]
    asked = set(map(task.group, chain(*episodes)))
    held_out = {
        name: [sample for sample in samples if task.group(sample) not in asked]
        for name, samples in pools.held_out.items()
    }
    stream = StreamPool((), (), {}, (), served=replace(log, episodes=episodes))
    return replace(pools, held_out=held_out, stream=stream)


def pretraining_samples(
    task: PoolRules, corpus: Corpus, validation_size: int
) -> tuple[list[Sample], list[Sample]]:
    """Return what f_0 may be trained on, which shares no group with a held-out pool, and samples to check."""
    fitter = Fitter(task)
    split = _split(task, corpus)

    def samples(pools: Sequence[str], roles: Sequence[str]) -> Iterator[Sample]:
        for pool, role in product(pools, roles):
            for source, listed in split[pool][role].items():
                yield from (sample for sample in fitter.labelled(role, source, listed) if not sample.flaw)

    training = list(samples(("stream", "validation_stream", "memory"), ["upstream"]))
    validation = list(islice(samples(["validation"], ("upstream", "upstream_test")), validation_size))
    if not training or not validation:
        raise InputError("The upstream data has too few records that fit the model's limits to train on.")
    return training, validation


def interleave(sources: Mapping[Any, Sequence[Sample]], kind: Kind | None = None) -> list[Sample]:
    """Return one sample of each source in turn, so that any prefix of the result is a fair sample.

    Args:
        sources: The samples of each source.
        kind: The only kind of sample to keep, or None for all.

    Example:
        >>> sources = {"faq": [Sample("a"), Sample("b")], "tickets": [Sample("c")]}
        >>> " ".join(sample.question for sample in interleave(sources))
        'a c b'
    """
    lists = [[sample for sample in samples if kind in (None, sample.kind)] for samples in sources.values()]
    return by_turns(lists)


def by_turns(lists: Iterable[Sequence[T]]) -> list[T]:
    """Return the first item of each list, then the second of each, and so on."""
    return [item for row in zip_longest(*lists) for item in row if item is not None]


def _split(task: PoolRules, corpus: Corpus) -> Split:
    return split_corpus(corpus, task.group, task.config.data.split_seed, task.config.data.split_by)


def _kind_by_answer(sample: Sample) -> Kind:
    return "answerable" if sample.answers else "unanswerable" if sample.judged else "unjudged"
