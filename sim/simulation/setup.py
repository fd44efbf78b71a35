"""What all runs on one model and one dataset have in common."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.rank import Fishers
from cluster.ranks import Ranks
from sim.actors.messages import Query
from sim.config.recipe import Recipe
from sim.config.schema import DEMO_MODEL, GENERATED, Config
from sim.data.pools import build_pools
from sim.data.records import Item
from sim.data.sources import Corpus, fingerprints
from sim.data.split import split_corpus
from sim.simulation.observer import Observer
from sim.tasks import demo_model
from sim.tasks.opening import open_task
from sim.tasks.seq2seq import Seq2SeqQA
from strategies import Example

SET_NAMES = {"ukr": "upstream", "ekg": "unanswerable", "far": "answerable", "okg": "OOD"}
_GETTING_READY = threading.Lock()


class Setup:
    """Building it loads no weights, so that bad data shows early. Threads and actors may share it."""

    def __init__(self, config: Config, corpus: Corpus, for_many_runs: bool = True) -> None:
        self._config = config
        self._is_demo = config.model.name == DEMO_MODEL
        if self._is_demo:
            with TemporaryDirectory() as folder:  # Only its tokenizer is used until `make_ready`.
                self.task: Seq2SeqQA = open_task(demo_model.write_untrained(config.model, Path(folder)))
        else:
            self.task = open_task(config.model)
        data = config.data
        split = split_corpus(corpus, data.split_seed)
        self.pools = build_pools(split, self.task, data.split_seed, data.pool_size, config.eval.pool)
        revision = demo_model.cache_folder(config.model).name if self._is_demo else self.task.revision
        self._fingerprints = {"model": revision, "data": fingerprints(corpus)}
        self.memory, self.calibration = (
            self._examples(self.pools.memory),
            self._examples(self.pools.calibration),
        )
        self.warnings = list(self._shortcomings(corpus))
        self.baseline: dict[Query, str] = {}
        """f_0's answers on the test sets, once a run has them."""
        self.fishers: Fishers | None = {} if for_many_runs else None
        self._ready = False

    def fingerprints(self, recipe: Recipe) -> dict[str, Any]:
        """Of all that shapes a run and is not in its config."""
        return self._fingerprints | {"code": recipe.code_fingerprint}

    def report(self, observer: Observer) -> None:
        kept, shortened, skipped = (
            sum(counts[outcome] for counts in self.pools.fitting.values())
            for outcome in ("whole", "shortened", "skipped")
        )
        observer.note(
            f"Data: {kept + shortened:,} items, {shortened:,} of them shortened; {skipped:,} skipped."
        )
        for warning in self.warnings:
            observer.warn(warning)

    def make_ready(self, ranks: Ranks, observer: Observer) -> None:
        """See that f_0 exists, and that every node can reach it."""
        with _GETTING_READY:
            if self._ready:
                return
            if self._is_demo:
                self.task = demo_model.open_trained(self._config.model, ranks, observer.stage)
            self.task.share()
            self._ready = True

    def share(self) -> None:
        """Call this before sending it to an actor, which may not see the model's folder."""
        if not self._is_demo:  # `make_ready` can make the demo's model anywhere.
            self.task.share()

    def _examples(self, items: Sequence[Item]) -> list[Example]:
        return [self.task.example(item.question, item.context, item.answers) for item in items]

    def _shortcomings(self, corpus: Corpus) -> Iterator[str]:
        if self._is_demo and any(
            not name.startswith(GENERATED) for sources in corpus.values() for name in sources
        ):
            yield "The demo's model knows only generated words. For real data, use --config small."
        sizes = {key: len(items) for key, items in self.pools.held_out.items()}
        wanted = self._config.eval.size
        if short := [f"{size} {SET_NAMES[key]}" for key, size in sizes.items() if 0 < size < wanted]:
            yield f"Some test sets are smaller than eval.size={wanted}: {', '.join(short)}."
        if empty := [key for key, size in sizes.items() if not size]:
            yield f"The data has no held-out questions for {', '.join(empty)}, which will be missing."
        stream = self.pools.stream
        for role, items in (("evolving", stream.evolving), ("ood", stream.ood)):
            if not items and (stream.evolving or stream.ood or corpus[role]):
                yield f"The stream has no data.{role} queries; the other kinds take their share."
