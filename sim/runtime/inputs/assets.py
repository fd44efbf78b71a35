"""What all runs on one model and one dataset have in common."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.folders import Folder
from cluster.handles import Handle
from cluster.plugins import blaming
from cluster.process.importing import without_collection
from cluster.rank import Fishers, Rank
from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import KINDS, Sample, query_key
from sim.core.wording import counted
from sim.data.logs.events import read_served
from sim.data.pools import CALIBRATION, Pools, StreamPool, with_served
from sim.data.sources import fingerprint
from sim.metrics.base import Metric
from sim.models.ledger import REFUSED, Ledger
from sim.resolve.components import blaming_input, unused_keys
from sim.resolve.inference import describe_log
from sim.resolve.resolved import ResolvedConfig
from sim.results.run import Run
from sim.results.storage.fisher_file import ModelIdentity, fingerprint_of
from sim.results.storage.migrations import misses_first_matrices
from sim.runtime.deployment.gate import questions_needed
from sim.runtime.inputs.base_model import is_untrained, make_ready
from sim.runtime.inputs.calibration import calibration_warnings
from sim.runtime.inputs.memory import GIB, MemoryEstimate, estimate_memory
from sim.runtime.inputs.requests import describe_requests
from sim.runtime.inputs.server_inputs import ServerInputs, replayed_server, without_stream
from sim.runtime.observer import Observer
from sim.runtime.versions.start_from import differences, final_version
from sim.scorers.agreement import Agreement, agreement_of
from sim.tasks.base import Task
from sim.tasks.reading import dataset_commits, read_log
from strategies import Answer, Example, Query

if TYPE_CHECKING:
    from sim.models.sizes import ModelSizes

NEARLY_FULL = 0.9
"""The share of `eval.size` from which a test set gets no warning: its standard error is only 5% larger."""
WORTH_SAYING = 4 * GIB
PARTLY_DELETED = (
    "The oldest part of the server's log has been deleted. The rest is replayed from the first version, "
    "so the versions will differ from the server's."
)
OTHER_SETTINGS = (
    "The server's learning settings changed during its log. The replay has the latest throughout, "
    "so its versions will differ from the server's."
)
_GETTING_READY = threading.Lock()


class RunAssets:
    """The opened task and its pools. Building them runs no model. Threads and actors may share them."""

    @without_collection()
    def __init__(
        self, resolved: ResolvedConfig, corpus: Any, for_many_runs: bool = True, server: Path | None = None
    ) -> None:
        """With `server`, or in a replay, f_0 and the pools are those that the server's folder keeps."""
        config, components = resolved.config, resolved.components
        server = server or replayed_server(config)
        self._log: Sequence[Sample] = ()
        with blaming_input(resolved.classes):
            if server:
                self.inputs = ServerInputs.load(server)
                self.task = task = self.inputs.opened(components.task, server)
                task.judge.scorer.check()
                pools, self._about_log, shortcomings = self.inputs.pools, list[str](), list[str]()
            else:
                self.task = task = components.task.opened()
                task.judge.scorer.check()
                logged = read_log(task)
                pools = task.build_pools(corpus, logged.samples)
                if resolved.starts_over and _is_made_to_ship(config) and not for_many_runs:
                    pools = pools.without_upstream_tests()
                self._about_log = list(describe_log(task, logged))
                self._log = logged.samples if task.judge.scorer.needs_no_reference else ()
                shortcomings = [*logged.warnings, *task.warnings(corpus, pools)]
                self.inputs = _inputs_of(task, corpus, logged.samples, pools)
            inputs, self.commits = self.inputs, self.inputs.commits
            self.calibration_fingerprint = inputs.calibration_fingerprint
            served = config.stream.served and read_served(Path(config.stream.served), config.stream.episodes)
            if served:
                pools = with_served(task, pools, served)
                shortcomings += [] if served.is_whole else [PARTLY_DELETED]
                shortcomings += [OTHER_SETTINGS] if served.has_other_settings else []
            self._use(pools)
            self.start = start = Run(config.start_from) if config.start_from else None
            self.first = None
            """The version that its runs start from, or None for f_0."""
            if start:
                self.first = final_version(
                    start, task, inputs.fingerprints["model"], self.calibration_fingerprint
                )
        self.input_fingerprints = inputs.fingerprints | {"components": resolved.fingerprints["components"]}
        """Hashes of what all of its runs share."""
        if served:
            self.input_fingerprints["data"] = inputs.fingerprints["data"] | {"served": digest(served)}
        if start:
            self.input_fingerprints["start"] = digest(start.summary["seconds"], start.summary["final"])
        self._check_test_sets(components.metrics)
        self.warnings = [
            *unused_keys(config, components),
            *self._small_sets(config.eval.size, components.metrics),
            *shortcomings,
        ]
        if resolved.is_serving:
            self._use(replace(pools, held_out={}, stream=StreamPool((), (), {})))
        self.start_warnings: dict[str, None] = {}
        """What its runs cannot promise, or do not take over from the run in `start_from`."""
        self.baseline: dict[str, Answer] = {}
        """f_0's answers on the test sets, once a run has them."""
        self.fishers: Fishers | None = {} if for_many_runs else None
        self._fisher_files: dict[str, Folder] = {}
        self._ready = False
        self._sizes: dict[str, ModelSizes] = {}
        self._estimates: list[MemoryEstimate] = []
        self._runs: list[ResolvedConfig] = []
        self._is_live = resolved.is_serving
        self.agreement: Agreement | None = None
        """How well a judge that needs no reference agrees with the log's users, once `report` has run."""
        self.keep_requests_in(None)

    def keep_requests_in(self, folder: Path | None) -> None:
        """Have the requests to endpoints counted and cached in this folder of results, or else in memory."""
        config = self.task.config
        self._ledger = ledger = Ledger(
            folder, config.requests, keeps_replies=not self._is_live, key_owner=config.model.endpoint
        )
        self.task.language_model.use_ledger(ledger)
        self.task.judge.scorer.use_ledger(ledger)

    @property
    def identity(self) -> ModelIdentity:
        """The model that a Fisher of these runs would be about."""
        task, model = self.task, self.task.config.model
        adapters = model.lora if model.lora.rank else None
        revision = self.input_fingerprints["model"]
        return ModelIdentity(name=model.name, revision=revision, task=task.name, lora=adapters)

    @property
    def has_calibration(self) -> bool:
        """Whether the calibration pool has any question that has an answer."""
        return any(sample.kind != "unanswerable" for sample in self.pools.calibration)

    def add_run(self, resolved: ResolvedConfig, is_new: bool = True) -> None:
        """Check that a run can go ahead here, and see that all runs share one copy of each Fisher file.

        A run that has begun keeps its gate, since its settings can no longer change.
        """
        config = resolved.config
        if config.model.endpoint or self.task.judge.scorer.endpoint:
            self._runs.append(resolved)
        if estimate := self.estimate(resolved, "cuda" if config.cluster.device == "gpu" else "cpu"):
            self._estimates.append(estimate)
        needy = [f"'{name}'" for name, (part, _) in resolved.parts.items() if part.needs_calibration]
        if config.gate.limits:
            needy.append("The gate")
        if needy and not self.has_calibration:
            raise InputError(
                f"{needy[0]} needs calibration questions, and the data leaves none. Add data.upstream."
            )
        self.start_warnings |= dict.fromkeys(
            calibration_warnings(resolved, self.task, self.pools.calibration)
        )
        for key, limit in config.gate.limits.items() if is_new else ():
            self._check_gate(key, limit, config.gate.size)
        if self.start and self.first:
            found = differences(self.start, self.first, resolved)
            self.start_warnings |= dict.fromkeys(found)
        log = self.pools.stream.log
        if log and ceil(len(log) / config.stream.size) != config.stream.episodes:
            raise InputError(f"{config.stream.log} changed while it was being read. Use a copy of it.")
        adapters = config.model.lora if config.model.lora.rank else None
        for path, label in resolved.fisher_labels.items():
            difference = label.model.differs_from(self.identity.model_copy(update={"lora": adapters}))
            if not difference and label.reduction != resolved.config.update.reduction:
                difference = f"a loss with update.reduction={label.reduction}, which has another scale"
            if difference:
                raise InputError(
                    f"{path} is the Fisher of {difference}. Make another with `evolvesim fisher`."
                )
            is_ours = label.data_fingerprint == fingerprint_of(self.memory[: label.samples])
            if not is_ours and path not in self._fisher_files:
                self.warnings.append(
                    f"{path} is from other examples than this run's, and may have seen its tests."
                )
            if path not in self._fisher_files and misses_first_matrices(Path(path)):
                self.warnings.append(f"{path} protects only half of each adapter. Make it again.")
            resolved.fisher_files[path] = self._fisher_files.setdefault(path, resolved.fisher_files[path])

    def estimate(self, resolved: ResolvedConfig, device: str) -> MemoryEstimate | None:
        """Return the memory that a run would take on `device`, or None if f_0 has no weights (yet)."""
        from sim.models.sizes import (
            sizes_of,  # The run's start overlaps transformers' import with other work.
        )

        if is_untrained(self.task) or not self.task.language_model.has_weights:
            return None
        pretrained = self.task.training(resolved.config.model).pretrained
        if device == "cuda" and pretrained.config.precision == "auto":  # This node may have no GPU to ask.
            pretrained.config = pretrained.config.model_copy(update={"precision": "bf16"})
        key = digest(pretrained.config, pretrained.precision(device))
        if key not in self._sizes:
            with blaming_input(resolved.classes):
                self._sizes[key] = sizes_of(pretrained, device)
        return estimate_memory(
            self._sizes[key], resolved.config, (part for part, _ in resolved.parts.values())
        )

    def fingerprints(self, resolved: ResolvedConfig) -> dict[str, Any]:
        """Return hashes of all that shapes a run and is not in its config."""
        return self.input_fingerprints | resolved.fingerprints

    def report(self, observer: Observer) -> None:
        """Tell `observer` how the data fitted the model and what lies ahead, and check any judge."""
        for note in self._about_log:
            observer.note(note)
        kept, shortened, skipped = (
            sum(counts[outcome] for counts in self.pools.fitting.values())
            for outcome in ("whole", "shortened", "skipped")
        )
        observer.note(
            f"Data: {kept + shortened:,} items, {shortened:,} of them shortened; {skipped:,} skipped."
        )
        largest = max(self._estimates, key=lambda estimate: estimate.rank + estimate.server, default=None)
        if largest and largest.rank + largest.server >= WORTH_SAYING:
            observer.note(f"Memory: {largest}.")
        for note in describe_requests(self.task, self.pools, self._runs):
            observer.note(note)
        for warning in (*self.warnings, *self.start_warnings):
            observer.warn(warning)
        scorer = self.task.judge.scorer
        if scorer.needs_no_reference and not self._is_live:
            observer.stage("Checking the judge against the log's feedback")
            with blaming_input(self.task.classes):
                self.agreement = agreement_of(scorer, self._log)
            self._log = ()  # It need not travel to the trials.
            observer.note(str(self.agreement))

    def refusals(self) -> list[str]:
        """Return a warning if an endpoint has refused any requests so far."""
        refused = self._ledger.finish_reasons()[REFUSED] if self._runs else 0
        if not refused:
            return []
        return [
            f"An endpoint refused {counted(refused, 'request')}, as for their length or their content. "
            "The model's count as empty replies, and the judge's as \"cannot tell\"."
        ]

    def refuse_guessing_judge(self) -> None:
        """Raise if `report` has found that the judge does no better than chance."""
        if self.agreement and self.agreement.is_no_better_than_chance:
            raise InputError(
                f"{self.agreement} That is too near to decide anything by. Use a stronger judge, say what "
                "your users want in llm.rubric, or raise llm.max_answer_tokens if it reasons first. "
                "scorer=similarity needs no judge."
            )

    def make_ready(self, ranks: Handle[Rank], observer: Observer) -> None:
        """See that f_0 exists, and that every node can reach it. Only an untrained one uses `ranks`."""
        with _GETTING_READY:
            if not self._ready:
                make_ready(self.task, ranks, observer.progress)
                self._ready = True

    def fill_in_own_answers(self, ask: Callable[[list[Query]], list[Answer]], observer: Observer) -> None:
        """Give the unjudged samples of the log's first part f_0's own answers, which `ask` returns."""
        with _GETTING_READY:
            pools = self.pools
            if not any(map(_awaits_answer, pools.labelled)):
                return
            # In two goes, so that a server, which has no test sets, batches and rounds as a run does.
            for samples in ([*pools.memory, *pools.calibration], pools.labelled):
                blank = {query_key(sample.query): sample.query for sample in filter(_awaits_answer, samples)}
                # A resumed run has them from its checkpoint.
                if new := {key: query for key, query in blank.items() if key not in self.baseline}:
                    queries = counted(len(new), "query", "queries")
                    observer.progress(f"Asking the model {queries} that nobody judged", 0, 0)
                    self.baseline |= dict(zip(new, ask(list(new.values())), strict=True))
            with blaming(self.task.classes):
                self._use(self.pools.relabelled(self._with_own_answer))

    def spare_examples(self) -> list[Example]:
        """Return the upstream examples that no pool has, for a strategy that starts over."""
        return self._examples(self.pools.spare)

    def _with_own_answer(self, sample: Sample) -> Sample | None:
        """Return a sample with a right answer, or None if f_0's own is empty or had a thumb down."""
        if not _awaits_answer(sample):
            return sample
        judge, answer = self.task.judge, self.baseline[query_key(sample.query)]
        if not answer.text.strip() or judge.outcomes([sample], [answer])[0].correct is False:
            return None
        return replace(sample, answers=() if judge.abstains(answer.text) else (answer.text,), judged=True)

    def _use(self, pools: Pools) -> None:
        self.pools, self.memory = pools, self._examples(pools.memory)
        self.calibration = self._examples([sample for sample in pools.calibration if sample.answers])
        by_kind = {kind: [sample for sample in pools.calibration if sample.kind == kind] for kind in KINDS}
        self.gate_samples: Mapping[str, Sequence[Sample]] = {
            kind: samples for kind, samples in by_kind.items() if samples
        }
        """The calibration samples by kind, unanswerable ones included."""

    def _examples(self, samples: Sequence[Sample]) -> list[Example]:
        def example(sample: Sample) -> Example:
            row = self.task.example(sample.query, sample.answers, sample.scorer)
            # An answer of f_0's that the limit cut short must not teach the model to end there.
            limit = self.task.config.model.max_answer_tokens if sample.is_agreement else None
            return replace(row, targets=row.targets[:limit])

        return [example(sample) for sample in samples if not _awaits_answer(sample)]

    def _check_gate(self, key: str, limit: float, size: int) -> None:
        kind, rows = next(iter(self.gate_samples.items()))
        asked, needed = min(size, len(rows)), questions_needed(limit)
        if asked < needed:
            remedy = "gate.size" if len(rows) >= needed else "data.pool_size, or add held-out data"
            raise InputError(
                f"A gate of {counted(asked, f'{kind} question')} could miss a fall of many times "
                f"gate.{key}={limit:g}: it needs {needed}. Raise {remedy}, or gate.{key}."
            )

    def _check_test_sets(self, metrics: Sequence[Metric]) -> None:
        for metric in metrics:
            selects = type(metric).select is not Metric.select and metric.test_set == metric.name
            if metric.test_set and metric.test_set not in self.pools.held_out and not selects:
                raise InputError(
                    f"The metric {metric.name} reads the test set '{metric.test_set}', and "
                    f"task={self.task.name} has only {', '.join(self.pools.held_out)}."
                )

    def _small_sets(self, wanted: int, metrics: Sequence[Metric]) -> list[str]:
        sizes = {name: len(samples) for name, samples in self.pools.held_out.items() if name != CALIBRATION}
        titles = {metric.name: metric.definition().title for metric in metrics}
        short = [
            f"{size} for {titles.get(name, name)}"
            for name, size in sizes.items()
            if 0 < size < NEARLY_FULL * wanted
        ]
        warning = f"Some test sets are smaller than eval.size={wanted}, which widens their intervals"
        return [f"{warning}: {', '.join(short)}."] if short else []


def _inputs_of(task: Task, corpus: Any, log: Sequence[Sample], pools: Pools) -> ServerInputs:
    """Return what a server would keep of these pools, with the hashes of what they were built from."""
    of_log = {"log": digest(fingerprint(log), [sample.kind for sample in log])} if log else {}
    feedback = [
        (number, sample.rejected, sample.feedback_time)
        for number, sample in enumerate(log)
        if sample.rejected or sample.feedback_time
    ]
    if feedback:
        of_log["feedback"] = digest(feedback, [sample.time for sample in log])
    comments = [(number, sample.comment) for number, sample in enumerate(log) if sample.comment]
    scorers = sorted(
        {(sample.source, sample.scorer or "") for samples in pools.held_out.values() for sample in samples}
    )
    commits = {task.config.model.name: task.language_model.commit} | dataset_commits(task)
    return ServerInputs(
        pools=without_stream(pools),
        labels=dict(task.labels_in_data),
        calibration_fingerprint=digest([sample.query for sample in pools.calibration]),
        fingerprints={
            "model": task.revision,
            "data": task.fingerprints(corpus) | of_log,
            "judging": digest([sample.judged for sample in log], scorers),
            "comments": digest(comments) if comments else None,
        },
        commits={name: commit for name, commit in commits.items() if commit},
        cached_base_model=task.base_recipe.folder.name if task.base_recipe else None,
    )


def _is_made_to_ship(config: Config) -> bool:
    """Tell whether a run is over a whole log, and would test old skills on a part of data.upstream."""
    stream, data = config.stream, config.data
    return bool(stream.last_part and stream.part == "all" and data.upstream and not data.upstream_test)


def _awaits_answer(sample: Sample) -> bool:
    """Tell whether a sample has yet to get f_0's answer. Others may be unjudged too, as a web page is."""
    return sample.is_agreement and not sample.judged
