"""Each task's `Setup`."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.ranks import Ranks
from sim.config.schema import DEMO_MODEL, GENERATED, Config
from sim.data.cache import cached_pools
from sim.data.dialogue.pools import build_dialogue_pools
from sim.data.dialogue.sources import DialogueCorpus, dialogue_fingerprints
from sim.data.log import read_log, replayed_rows
from sim.data.pools import Pools, build_pools
from sim.data.records import KINDS, Item, digest
from sim.data.sources import Corpus, fingerprint, fingerprints
from sim.data.split import split_corpus
from sim.errors import InputError
from sim.simulation.observer import Observer
from sim.simulation.setup import Setup
from sim.tasks import demo_model
from sim.tasks.opening import open_dialogue_task, open_task
from sim.tasks.qa import QA
from sim.wording import counted
from strategies import Example

ON_TRAINING_DATA = (
    "There is no data.upstream_test, so {} is measured on a part of data.upstream, the training data. It is "
    "never replayed, but if f_0 was trained on it, the figure says nothing of unseen data."
)


def build_setup(config: Config, corpus: Any, for_many_runs: bool = True) -> Setup:
    return {"qa": QASetup, "dialogue": DialogueSetup}[config.task](config, corpus, for_many_runs)


class QASetup(Setup):
    def __init__(self, config: Config, corpus: Corpus, for_many_runs: bool) -> None:
        super().__init__(config, for_many_runs)
        self._is_demo = config.model.name == DEMO_MODEL
        if self._is_demo:
            demo_model.check_cache(config.model)
            with TemporaryDirectory() as folder:  # Only its tokenizer is used until `make_ready`.
                task = open_task(demo_model.write_untrained(config.model, Path(folder)))
        else:
            task = open_task(config.model)
        self.task, data = task, config.data
        self.revision = demo_model.cache_folder(config.model).name if self._is_demo else task.revision
        if task.spare_tokens("", "") <= 0:
            raise InputError("model.prompt alone fills model.max_input_tokens. Raise that limit.")
        log = read_log(config.stream.log) if config.stream.log else []
        rules = (data.split_seed, data.pool_size, config.eval.pool, log, replayed_rows(config))

        def build() -> Pools:
            return build_pools(split_corpus(corpus, data.split_seed, data.split_by), task, *rules)

        limits = config.model.model_dump(
            include={"max_input_tokens", "max_answer_tokens", "prompt", "abstention"}
        )
        # A log is private, and the demo is quick.
        self.pools = (
            build()
            if log or self._is_demo
            else cached_pools((corpus, task.revision, limits, rules, data.split_by), build)
        )
        of_log = {"log": digest(fingerprint(log), [record.kind for record in log])} if log else {}
        self.data_fingerprints = fingerprints(corpus) | of_log
        sources = [log, *(records for sources in corpus.values() for records in sources.values())]
        self.judging = digest(
            [record.judged for record in log], [sorted({r.scorer for r in own}) for own in sources]
        )

        def example(item: Item) -> Example:
            return task.example(item.question, item.context, item.answers, item.scorer)

        self.memory = list(map(example, self.pools.memory))
        calibration = [(item, example(item)) for item in self.pools.calibration]
        self.calibration = [row for _, row in calibration if row.answers]
        by_kind = {kind: [row for item, row in calibration if item.kind == kind] for kind in KINDS}
        self.for_gate = {kind: rows for kind, rows in by_kind.items() if rows}
        self._warn_of_small_sets(
            {"ukr": "upstream", "ekg": "unanswerable", "far": "answerable", "okg": "OOD"}
        )
        self.warnings += self._shortcomings(corpus, task, data.split_by)

    def share(self) -> None:
        if not self._is_demo:  # `make_ready` can make the demo's model anywhere.
            super().share()

    def _make_model(self, ranks: Ranks, observer: Observer) -> None:
        if self._is_demo:
            self.task = demo_model.open_trained(self._config.model, ranks, observer.stage)

    def _shortcomings(self, corpus: Corpus, task: QA, split_by: str) -> Iterator[str]:
        stream, unknown = self.pools.stream, task.tokenizer.unk_token_id
        if self._is_demo and (
            any(not name.startswith(GENERATED) for sources in corpus.values() for name in sources)
            or any(unknown in task.prompt_ids(item.question, item.context) for item in stream.log)
        ):
            yield "The demo's model knows only generated words. For real data, use --config small."
        if self.pools.held_out["ukr"] and not corpus["upstream_test"]:
            yield ON_TRAINING_DATA.format("ukr")
        if self.pools.shares_articles:
            yield (
                "Held-out questions share articles with other pools, which flatters them: "
                + ("a source has too few articles." if split_by == "article" else "data.split_by is context.")
            )
        if empty := [key for key, items in self.pools.held_out.items() if not items]:
            yield f"The data has no held-out questions for {', '.join(empty)}, which will be missing."
        if stream.log:
            yield from self._shortcomings_of_log()
            return
        for role, items in (("evolving", stream.evolving), ("ood", stream.ood)):
            if not items and (stream.evolving or stream.ood or corpus[role]):
                yield f"The stream has no data.{role} queries; the other kinds take their share."

    def _shortcomings_of_log(self) -> Iterator[str]:
        if seen := self.pools.seen_in_log:
            yield f"The log shares a context with {counted(seen, 'held-out question')}, now left out."
        if not self.memory:
            yield "There is no upstream data to replay, or to take a Fisher from."


class DialogueSetup(Setup):
    def __init__(self, config: Config, corpus: DialogueCorpus, for_many_runs: bool) -> None:
        super().__init__(config, for_many_runs)
        self.task = task = open_dialogue_task(config.model, config.dialogue.choice_weight)
        self.revision, self.data_fingerprints = task.revision, dialogue_fingerprints(corpus)
        self.pools = pools = build_dialogue_pools(corpus, task, config)
        self.memory, self.calibration = (
            [sample.example for sample in samples] for samples in (pools.memory, pools.calibration)
        )
        self._warn_of_small_sets({"dialogue": "turns", "web": "web pages"})
        if not corpus["upstream_test"]:
            self.warnings.append(ON_TRAINING_DATA.format("web_ppl"))
        if config.stream.size > len(pools.stream) == config.data.pool_size:
            self.warnings.append(f"data.pool_size leaves {len(pools.stream):,} turns for stream.size.")
        if not any(sample.passage.persona for sample in pools.stream):
            self.warnings.append("No training turn has a persona.")
        wanted = config.dialogue.test_distractors
        if short := sum(len(sample.example.distractors) < wanted for sample in pools.held_out["dialogue"]):
            self.warnings.append(f"{short} held-out turns have fewer than {wanted} distractors.")
