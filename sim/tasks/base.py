"""The task interface.

Checking a config imports every task, so a built-in one imports torch only once it opens its model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from cluster.errors import TrainingError
from sim.config.schema import TRAINED_WEIGHTS, Config, ModelConfig
from sim.config.validation import options_of
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Flaw, Sample
from sim.data import pools
from sim.data.pools import BySource, Pools, interleave
from sim.data.rows import Columns, Rows
from sim.data.shortcomings import shortcomings
from sim.data.sources import DefaultSources
from sim.metrics.base import Metric
from sim.metrics.builtin import METRICS
from sim.metrics.scorecard import Scorecard
from sim.models.auxiliary import AuxiliaryModels
from sim.models.base import Ids, LanguageModel, Prompt, Request
from sim.models.recipe import Recipe
from sim.scorers.base import Case, Scorer
from sim.scorers.builtin import SCORERS
from sim.scorers.judge import Judge
from sim.scorers.matching import Exact
from sim.streams.base import Stream
from sim.streams.sampled import Sampled
from sim.tasks import reading
from strategies import Answer, Draft, Example, Output, Query
from strategies.encodings import Encodings
from strategies.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor

    from sim.models.continuous import Decoder
    from sim.models.pretrained import Pretrained

CACHED_TOKENS = 2**20
"""The most tokens in the recent prompts that a task keeps, so that it tokenises each only once."""


class Task(Plugin):
    """A kind of data, with the prompt, the scorer and the metrics that go with it.

    A subclass sets `columns`, and defines `parse` and `open_model`. With a model from `sim.open_pretrained`,
    it also says how that is trained and asked, in `encode_answer`, `outputs` and `predict`.

    Args:
        options: An instance of the class's `Options`.
        config: The run's config.
        scorer: The scorer that the config names, or None for the class's own.

    Example:
        >>> class Tickets(Task):
        ...     columns = ("text", "label")
        ...
        ...     def parse(self, record):
        ...         return Sample(record["text"], answers=(record["label"],))
        >>> task = Tickets(Tickets.Options(), Config(model={"name": "distilbert/distilbert-base-uncased"}))
        >>> task.parse({"text": "Where is my parcel?", "label": "delivery"}).answers
        ('delivery',)
    """

    columns: ClassVar[Sequence[str]] = ()
    """The columns that every record has, in lower case. In a table, the row that names them is the header."""
    optional_columns: ClassVar[Sequence[str]] = ()
    parses_logs: ClassVar[bool] = True
    """Whether `parse` reads a log's rows too. If not, a log may have any of the usual layouts."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for config keys, such as `model.prompt`."""
    log_defaults: ClassVar[Mapping[str, Any]] = {}
    """What it changes in the config that `--log` starts from."""
    most_log_episodes: ClassVar[int] = 50
    """The most episodes that an inferred `stream.size` makes of the replayed part of a log."""
    scorer: ClassVar[type[Scorer]] = Exact
    free_text_scorer: ClassVar[str | None] = None
    """The built-in scorer that `--log` takes instead, if answers are too long to match word for word."""
    metrics: ClassVar[Sequence[type[Metric]]] = [
        METRICS[key] for key in ("efr", "ukr", "okr", "okg", "csr", "nfr")
    ]
    stream: ClassVar[type[Stream]] = Sampled
    abstains: ClassVar[bool] = False
    """Whether its models can answer `model.abstention`, which is then right for a sample without answers."""
    has_labels: ClassVar[bool] = False
    """Whether its answers are labels, so that a report lists how each one fared."""
    takes_shots: ClassVar[bool] = False
    """Whether its prompts can hold examples, as `few_shot` needs."""
    data_roles: ClassVar[Sequence[str]] = ("upstream", "upstream_test", "evolving", "ood")
    """The lists under `data` that it reads. Without a log, the first must not be empty."""
    default_sources: ClassVar[DefaultSources] = DefaultSources()
    ignored_keys: ClassVar[Sequence[str]] = ("model.beams", "model.prompt")
    """The config keys that have no effect on it. Setting one brings a warning."""
    test_options: ClassVar[Sequence[str]] = ()
    """Those of its options that set how hard the test is, and that a sweep therefore cannot search."""
    auxiliary_models: ClassVar[AuxiliaryModels] = AuxiliaryModels()
    """The small models that strategies name. They go wherever the task does."""

    language_model: LanguageModel
    """What `open_model` returned. It is not there yet while data is read."""
    base_recipe: Recipe | None = None
    """How f_0 is made, if `model.name` is not yet a trained model."""

    def __init__(self, options: Any, config: Config, scorer: Scorer | None = None) -> None:
        self.options = options
        self.config = config
        is_chosen = scorer is not None
        if scorer is None:  # A built-in scorer has a section in the config only if that names it.
            scorer = self.scorer(None if self.scorer in SCORERS.values() else options_of(self.scorer, config))
        self.judge = Judge(scorer, config.model.abstention if self.abstains else None, is_chosen)

    # Records, samples and pools

    def parse(self, record: Mapping[str, Any]) -> Sample:
        """Turn a record into a sample. A `ValueError` is reported with the file and the line.

        Args:
            record: One row of a file, with its columns' names in lower case and its texts trimmed.
        """
        raise NotImplementedError("a task must define parse")

    def group(self, sample: Sample) -> str:
        """Return the key of the samples that stay in one pool. By default, they are copies of one input.

        Args:
            sample: What `parse` returned.
        """
        return sample.input_key

    def test_sets(self, upstream: BySource, evolving: BySource, ood: BySource) -> dict[str, list[Sample]]:
        """Return the test sets by name.

        Args:
            upstream: The held-out samples of `data.upstream` and `data.upstream_test`, by source.
            evolving: Those of `data.evolving`, or of the log.
            ood: Those of `data.ood`.
        """
        if not self.abstains:
            return {"ukr": interleave(upstream), "okg": interleave(ood)}
        mixed = {
            source: samples
            for source, samples in evolving.items()
            if len({sample.kind for sample in samples}) == 2
        }
        return {
            "ukr": interleave(upstream),
            "ekg": interleave(evolving, "unanswerable"),
            # From the sources of the unanswerable questions, or spotting the source would pass for judgement.
            "far": interleave(mixed or evolving, "answerable"),
            "okg": interleave(ood),
        }

    @classmethod
    def matches_log(cls, log: Sequence[Sample], architecture: Any) -> bool:
        """Tell whether `--log` may choose it for these queries, and a model with this config.json.

        It takes the first such built-in task. The demo's model has no `architecture`.
        """
        return False

    def settings_for_log(self) -> Mapping[str, Any]:
        """Return its `log_defaults`, with any that depend on the model or on the rest of the config."""
        return self.log_defaults

    def table_columns(self) -> Columns:
        """Return the required and optional columns that the task reads from a table."""
        return Columns(self.columns, self.optional_columns)

    def read(self, rows: Rows, origin: str) -> Sequence[Sample]:
        """Return the samples of one file or dataset. By default, each row is a record for `parse`."""
        return reading.parse_rows(self, rows, origin)

    def read_corpus(self) -> Any:
        """Return the data that the lists under `data` name, as `build_pools` takes it."""
        return reading.read_corpus(self)

    def fingerprints(self, corpus: Any) -> dict[str, Any]:
        """Return a hash of each source, by role."""
        return reading.fingerprints(corpus)

    def build_pools(self, corpus: Any, log: Sequence[Sample]) -> Pools:
        """Split the corpus into the test sets, the stream, the replay memory and the calibration pool."""
        return pools.build_pools(self, corpus, log)

    def pretraining_samples(self, corpus: Any, validation_size: int) -> tuple[list[Sample], list[Sample]]:
        """Return the samples that `evolvesim pretrain` trains on, and those that it checks the loss on."""
        return pools.pretraining_samples(self, corpus, validation_size)

    def warnings(self, corpus: Any, built: Pools) -> Iterator[str]:
        """Yield what a user should know of the data before reading the figures."""
        return shortcomings(self.config, corpus, built)

    def label_set(self, model: Any) -> tuple[Mapping[str, str], int] | None:
        """Return the model's labels, by each normalised way to write them, and the most that it can have.

        It is None in a task whose answers are free text. A server lets no client add to those labels.
        """
        return None

    @property
    def labels_in_data(self) -> Mapping[str, str]:
        """The labels that the pools were built from, by each normalised way to write them."""
        return {}

    # Prompts and targets

    def encode_query(self, query: Query) -> Ids:
        """Return the token ids of a query. By default, its text is cut at `model.max_input_tokens`.

        Args:
            query: What a user asks, as any responders have changed it.
        """
        texts = filter(None, (query.question, query.context))
        limit = self.config.model.max_input_tokens
        return self.pretrained.tokenizer(*texts, truncation=True, max_length=limit)["input_ids"]

    def encode_answer(self, answer: str) -> Ids:
        """Return the training target for a right answer: token ids, or the index of a label.

        Args:
            answer: One of a sample's `answers`, or `model.abstention`.
        """
        return self.language_model.answer_ids(answer)

    def prompt_for(self, query: Query) -> Prompt:
        """Return what the model reads for a query."""
        return self._cached_prompt(replace(query, sampling=None) if query.sampling else query)

    def _render_with_shots(self, query: Query) -> Prompt:
        """Make a query's prompt anew, with its shots if the task `takes_shots`."""
        return self._render(query)

    def _render(self, query: Query) -> Prompt:
        """Make a query's prompt anew, within `model.max_input_tokens`."""
        return Prompt(tuple(self.encode_query(query)))

    @cached_property
    def _cached_prompt(self) -> Callable[[Query], Prompt]:
        return lru_cache(CACHED_TOKENS // self.config.model.max_input_tokens)(self._render_with_shots)

    def __getstate__(self) -> dict[str, Any]:
        # A copy may get another model, and so needs prompts of its own.
        return {name: value for name, value in vars(self).items() if name != "_cached_prompt"}

    @property
    def prompts(self) -> list[str]:
        """The texts that it puts around an input, for the model's card."""
        return []

    def truncate_labelled(self, sample: Sample) -> Sample | None:
        """Return a labelled sample within the model's limits, or None to skip it."""
        return self.truncate_live(sample)

    def truncate_live(self, sample: Sample) -> Sample:
        """Return a sample as a live model would read it, which is without regard to its answers."""
        texts = filter(None, (sample.question, sample.context))
        length = len(self.pretrained.tokenizer(*texts, verbose=False)["input_ids"])
        flaw = self.untrainable_reason(sample.answers, sample.scorer)
        return replace(sample, shortened=length > self.config.model.max_input_tokens, flaw=flaw)

    def untrainable_reason(self, answers: Sequence[str], scorer: str | None) -> Flaw | None:
        """Return why the model can give none of `answers`, or None if it can give one."""
        return None

    def example(self, query: Query, answers: Sequence[str], scorer: str | None = None) -> Example:
        """Return what a strategy gets for a query. Its target is the first answer that the model can give."""
        texts = answers or [self.config.model.abstention]
        target = next((text for text in texts if not self.untrainable_reason([text], scorer)), None)
        is_trainable = target is not None or not answers
        targets = tuple(self.encode_answer(texts[0] if target is None else target))
        return Example(
            inputs=self.prompt_for(query).ids,
            targets=targets if is_trainable else targets[: self.config.model.max_answer_tokens],
            answers=tuple(answers),
            scorer=scorer,
            is_trainable=is_trainable,
            **query.asked,
        )

    # Running the model. `model` is a torch module that it has loaded, or None if it has no weights.

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        """Make one forward pass over `rows`, and return each row's logits, losses and features.

        Args:
            model: The torch module.
            rows: The examples of one pass.
            label_smoothing: `update.label_smoothing`, for the losses.
        """
        return self.pretrained.outputs(model, rows, label_smoothing)

    def predict(self, model: Any, inputs: Sequence[Ids]) -> list[str]:
        """Return the model's answer to each of a batch of encoded queries.

        Args:
            model: The torch module.
            inputs: What `encode_query` returned for each query.
        """
        return self.language_model.complete(model, [Request(Prompt(tuple(ids))) for ids in inputs])

    def answer(self, model: Any, queries: Sequence[Query], margins: bool) -> list[Answer]:
        """Answer a batch of queries. By default, that is `predict`'s text for each.

        Args:
            model: The torch module.
            queries: The queries.
            margins: Also say how near each answer came to abstaining, if the task can.
        """
        return [
            Answer(text) for text in self.predict(model, [self.prompt_for(query).ids for query in queries])
        ]

    def decoder(self, model: Any, batch_tokens: int) -> Decoder | None:
        """Return a loop in which a server may write the replies that `answer` asks of `model`, if any."""
        return None

    def correct(self, model: Any, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        """Tell whether the model under training answers each row rightly.

        Args:
            model: The torch module.
            rows: The examples.
            lockstep: Whether all ranks must make equally many forward passes, as at ZeRO stage 3.
        """
        return self.are_right(self.predict(model, [row.inputs for row in rows]), rows)

    def sample_replies(
        self, model: Any, queries: Sequence[Query], temperature: float, seeds: Sequence[int], lockstep: bool
    ) -> list[str]:
        """Return a reply to each query, sampled with that query's seed. A temperature of 0 is greedy."""
        requests = [
            Request(self.prompt_for(query), temperature=temperature, seed=seed)
            for query, seed in zip(queries, seeds, strict=True)
        ]
        return self.language_model.complete(model, requests, lockstep)

    def are_right(self, predictions: Sequence[str], rows: Sequence[Example]) -> list[bool]:
        """Tell whether each prediction is known to be right for its row."""
        cases = [
            Case(row.query, prediction, row.answers, row.scorer)
            for prediction, row in zip(predictions, rows, strict=True)
        ]
        return [verdict is True for verdict in self.judge.verdicts(cases)]

    def draft(self, base_model: Any, queries: Sequence[Query]) -> list[tuple[str, Tensor]]:
        """Return f_0's answer to each query, with the features that a `Policy` reads: those of `outputs`."""
        with self.pretrained.inferring(base_model):
            texts = [answer.text for answer in self.answer(base_model, queries, margins=False)]
            rows = [self.example(query, [text]) for query, text in zip(queries, texts, strict=True)]
            outputs = self.outputs(base_model, [replace(row, targets=row.targets[:1]) for row in rows], 0.0)
        return [(text, output.features.float().cpu()) for text, output in zip(texts, outputs, strict=True)]

    def drafts(
        self, base_model: Any, rows: Sequence[Example], probe: str | None, batch_tokens: int
    ) -> list[Draft]:
        """Return what `Learner.drafts` does, from f_0 as `base_model`, in batches of `batch_tokens`."""
        from sim.models.probing import probed

        def of_batch(batch: list[Example]) -> list[Draft]:
            found = probed(self.draft, self.pretrained, base_model, [row.query for row in batch], probe)
            verdicts = self.are_right([text for text, _ in found], batch)
            return [
                Draft(features.clone(), is_right, text)
                for (text, features), is_right in zip(found, verdicts, strict=True)
            ]

        return self.pretrained.in_batches(rows, self.pretrained.length, batch_tokens, of_batch, base_model)

    def encodings(self, base_model: Any, queries: Sequence[Query], batch_tokens: int) -> Encodings:
        """Return what `Learner.encodings` does, from f_0 as `base_model`, in batches of `batch_tokens`."""
        raise TrainingError(f"task={self.name} has no frozen features for a head. Use task=classify")

    # Choosing the model

    def open_model(self) -> LanguageModel:
        """Open `model.name`, usually with `sim.open_pretrained`. The result becomes `self.pretrained`."""
        raise NotImplementedError("a task must define open_model")

    @property
    def pretrained(self) -> Pretrained:
        """What `open_model` returned, for code that needs its weights or its tokenizer."""
        if not self.language_model.has_weights:
            raise TrainingError(
                f"model.name={self.config.model.name} has no weights here, and this needs them. "
                "Use a local model, or a strategy that only changes prompts and answers"
            )
        return cast("Pretrained", self.language_model)

    @pretrained.setter
    def pretrained(self, model: Pretrained) -> None:
        self.language_model = model

    def opened(self, model: ModelConfig | None = None, with_responders: bool = False) -> Self:
        """Return a copy that has its model. `model` takes the place of that section of the config."""
        task = copy(self)
        task.config = self.config.model_copy(update={"model": model or self.config.model})
        task.judge = replace(self.judge, abstention=task.config.model.abstention if self.abstains else None)
        task.base_recipe = None
        task.language_model = task.open_model()
        if task.language_model.is_behind_responders and not with_responders:
            raise InputError(
                f"model.name={task.config.model.name} answers through a serving policy, and its weights "
                "alone would answer otherwise. Start from the model that its run started from; "
                "`evolvesim ask` can ask this one."
            )
        return task

    def training(self, model: ModelConfig) -> Self:
        """Return a copy of an opened task that trains what `model` says: all weights, some or adapters."""
        changes = {key: getattr(model, key) for key in TRAINED_WEIGHTS}
        task = copy(self)
        task.config = self.config.model_copy(update={"model": self.config.model.model_copy(update=changes)})
        task.language_model = copy(self.language_model)
        task.language_model.config = self.language_model.config.model_copy(update=changes)
        return task

    @property
    def classes(self) -> list[type]:
        """The plug-ins that travel with it."""
        return [type(self), type(self.judge.scorer)]

    @property
    def revision(self) -> str:
        """A hash of f_0."""
        return self.base_recipe.name if self.base_recipe else self.language_model.revision

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for tasks that compute alike from the same f_0."""
        settings = self.config.model.model_dump(exclude={"name", "revision"})
        return digest(self.name, self.revision, self.options, settings)


def scorecard_of(metrics: Sequence[type[Metric]], stream: type[Stream]) -> Scorecard:
    """Return the definitions that a run with these metrics and this stream saves."""
    return Scorecard(
        metrics=tuple(metric.definition() for metric in metrics),
        episode=stream.episode_name,
        examples=stream.examples_name,
        serves=stream.serves,
    )
