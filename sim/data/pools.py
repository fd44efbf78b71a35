"""The labelled sets of a run: the split's records, fitted to the model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product, zip_longest
from random import Random
from typing import TypeVar

from sim.data.fitting import Ruler, fit_beginnings, fit_window
from sim.data.hotpot import fit_paragraphs, whole_context
from sim.data.records import Item, Kind, Record, digest
from sim.data.split import Split, context_key, shares_articles
from sim.errors import InputError

LOG = "stream.log"
Entry = TypeVar("Entry", Record, Item)
BySource = Mapping[str, Sequence[Item]]


@dataclass(frozen=True)
class StreamPool:
    upstream: Sequence[Item]
    evolving: Sequence[Item]
    ood: BySource
    log: Sequence[Item] = field(default_factory=list)
    """If there is one, it is the whole stream."""


@dataclass(frozen=True)
class Pools:
    held_out: Mapping[str, Sequence[Item]]
    """The test set of each of `ukr`, `ekg`, `far` and `okg`. Any prefix of one is a fair sample."""
    stream: StreamPool
    memory: Sequence[Item]
    calibration: Sequence[Item]
    fitting: Mapping[str, Mapping[str, int]]
    """For each source, how many records were kept whole, shortened and skipped."""
    seen_in_log: int = 0
    """The questions that left the test sets and the calibration pool, because the log has their context."""
    shares_articles: bool = False
    """Whether a source has too few articles to give each held-out pool its own."""


class Fitter:
    def __init__(self, ruler: Ruler, seed: int) -> None:
        self.ruler, self.seed = ruler, seed
        self.counts: dict[str, Counter[str]] = {}

    def items(self, role: str, source: str, records: Iterable[Record]) -> Iterable[Item]:
        counts = self.counts.setdefault(source, Counter(whole=0, shortened=0, skipped=0))
        for record in records:
            fitted = self._fit(record)
            if fitted is None:
                counts["skipped"] += 1
                continue
            context, answers = fitted
            counts["whole" if context == record.context else "shortened"] += 1
            kind: Kind = "ood" if role == "ood" else "upstream"
            if role == "evolving":
                kind = "answerable" if answers else "unanswerable"
            flaw = self.ruler.flaw(answers, record.scorer)
            yield Item(record.id, kind, source, record.question, context, answers, record.scorer, flaw=flaw)

    def logged(self, record: Record) -> Item:
        """Return it as a live model would read it: from its beginning, wherever its answer lies."""
        answers = () if any(map(self.ruler.abstains, record.answers)) else record.answers
        kind: Kind = "answerable" if answers else "unanswerable" if record.judged else "unjudged"
        if record.judged and record.kind in ("answerable", "unanswerable") and record.kind != kind:
            raise InputError(
                f"In {LOG}, the row with the id {record.id} is of the kind {record.kind}, "
                f"but has {'an' if answers else 'no'} answer."
            )
        whole = whole_context(record.paragraphs) if record.paragraphs else record.context
        question, context = fit_beginnings(record.question, whole, self.ruler)
        counts = self.counts.setdefault(LOG, Counter(whole=0, shortened=0, skipped=0))
        counts["whole" if (question, context) == (record.question, whole) else "shortened"] += 1
        judging = record.scorer, record.judged, self.ruler.flaw(answers, record.scorer)
        return Item(record.id, record.kind or kind, LOG, question, context, answers, *judging)

    def _fit(self, record: Record) -> tuple[str, tuple[str, ...]] | None:
        if any(map(self.ruler.abstains, record.answers)):
            record = replace(record, answers=(), paragraphs=())
        if record.answers and not self.ruler.can_say(record.answers[0]):
            return None
        rng = Random(digest(self.seed, record.question, record.context))
        if record.paragraphs:
            return fit_paragraphs(record, self.ruler, rng)
        context = fit_window(record, self.ruler, rng)
        return None if context is None else (context, record.answers)


def build_pools(
    split: Split,
    ruler: Ruler,
    seed: int,
    size: int,
    held_out_pool: str,
    log: Sequence[Record] = (),
    replayed: slice = slice(None),
) -> Pools:
    fitter = Fitter(ruler, seed)
    logged = list(map(fitter.logged, log))
    # Both before and after shortening, since either side may be a shortened copy of the other.
    in_log = {*map(context_key, log), *map(context_key, logged)}
    dropped: list[Record | Item] = []

    def unseen(entries: Iterable[Entry], pool: str) -> Iterator[Entry]:
        for entry in entries:
            if in_log and pool != "memory" and context_key(entry) in in_log:
                dropped.append(entry)
            else:
                yield entry

    def take(pool: str, *roles: str) -> BySource:
        return {
            source: items
            for role in roles
            for source, records in split[pool][role].items()
            if (items := list(islice(unseen(fitter.items(role, source, unseen(records, pool)), pool), size)))
        }

    evolving = take(held_out_pool, "evolving")
    mixed = {source: items for source, items in evolving.items() if len({item.kind for item in items}) == 2}
    held_out = {
        "ukr": _interleave(take(held_out_pool, "upstream", "upstream_test")),
        "ekg": _interleave(evolving, "unanswerable"),
        # From the sources of the unanswerable questions, or spotting the source would pass for judgement.
        "far": _interleave(mixed or evolving, "answerable"),
        "okg": _interleave(take(held_out_pool, "ood")),
    }
    stream_pool = "stream" if held_out_pool == "test" else "validation_stream"
    if logged:
        stream = StreamPool((), (), {}, logged[replayed])
    else:
        stream = StreamPool(
            _interleave(take(stream_pool, "upstream")),
            _interleave(take(stream_pool, "evolving")),
            take(stream_pool, "ood"),
        )
    memory = [item for item in _interleave(take("memory", "upstream")) if not item.flaw]
    calibration = _interleave(take("calibration", "upstream", "upstream_test", "evolving"))
    needed = {held_out_pool: held_out["ukr"], "stream": stream.upstream, "replay memory": memory}
    for name, items in needed.items():
        if not items and not logged:
            skipped = sum(counts["skipped"] for counts in fitter.counts.values())
            cause = (
                f"{skipped} records do not fit model.max_input_tokens or model.max_answer_tokens"
                if skipped
                else "the upstream data has too few distinct contexts that no other data list holds"
            )
            if name == "replay memory" and stream.upstream and all(item.flaw for item in stream.upstream):
                cause = "the tokenizer of model.name cannot spell the answers of data.upstream"
            raise InputError(f"The {name} pool has no upstream item: {cause}.")
    counts = {source: dict(counts) for source, counts in fitter.counts.items()}
    return Pools(held_out, stream, memory, calibration, counts, len(dropped), shares_articles(split))


def upstream_training_items(
    split: Split, ruler: Ruler, seed: int, validation_size: int
) -> tuple[list[Item], list[Item]]:
    """What f_0 may be trained on, which shares no context with a held-out pool; and items to watch it by."""
    fitter = Fitter(ruler, seed)

    def items(pools: Sequence[str], roles: Sequence[str]) -> Iterable[Item]:
        for pool, role in product(pools, roles):
            for source, records in split[pool][role].items():
                yield from (item for item in fitter.items(role, source, records) if not item.flaw)

    training = list(items(("stream", "validation_stream", "memory"), ["upstream"]))
    validation = list(islice(items(["validation"], ("upstream", "upstream_test")), validation_size))
    if not training or not validation:
        raise InputError("The upstream data has too few records that fit the model's limits to train on.")
    return training, validation


def _interleave(sources: BySource, kind: Kind | None = None) -> list[Item]:
    lists = [[item for item in items if kind in (None, item.kind)] for items in sources.values()]
    return [item for row in zip_longest(*lists) for item in row if item is not None]
