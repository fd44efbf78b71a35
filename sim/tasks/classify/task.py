"""The task of giving a text one label, from a set that grows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, field_validator

import strategies
from cluster.errors import TrainingError
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.data.pools import BySource, Pools, interleave
from sim.data.shortcomings import ON_TRAINING_DATA
from sim.data.sources import Corpus
from sim.metrics.builtin import METRICS
from sim.scorers.matching import Label
from sim.scorers.normalise import normalise, normalise_label
from sim.tasks import reading
from sim.tasks.base import Ids, Task
from sim.tasks.classify import clinc
from sim.tasks.classify.bare_encoder import HeadTraining
from sim.tasks.classify.labels import NO_ROW, Labels, spellings
from sim.tasks.classify.sources import DEFAULT_SOURCES, is_sorted_by_label, read_source
from strategies import Answer, Example, Output, Query

if TYPE_CHECKING:
    from torch import Tensor

    from cluster.handles import Handle
    from cluster.rank import Rank
    from sim.models.classifier import Classifier

UNHEARD_OF = math.log(1e-9)
"""The log-probability of the abstention in a model that has no row for it."""


class Classify(Task):
    """The task of choosing a text's label among those that feedback has named, or abstaining."""

    class Options(strategies.Options):
        max_labels: int = Field(1024, ge=2, le=100_000)
        """The rows of the head, for f_0's labels and all that are to come; at most 100,000."""
        upstream_domains: list[str] | None = Field(None, min_length=1)
        """The domains of CLINC150 that are upstream, so that the others are OOD; null for all."""

        @field_validator("upstream_domains")
        @classmethod
        def _check_domains(cls, domains: list[str] | None) -> list[str] | None:
            if set(domains or ()) - clinc.INTENTS.keys():
                raise ValueError(f"the domains are {', '.join(clinc.INTENTS)}")
            return domains

    scorer = Label
    metrics = tuple(METRICS[key] for key in ("efr", "ukr", "ekr", "ekg", "okr", "okg", "csr", "far", "nfr"))
    abstains = has_labels = True
    parses_logs = False
    default_sources = DEFAULT_SOURCES
    ignored_keys = (*Task.ignored_keys, "model.max_answer_tokens")
    test_options = ("upstream_domains",)
    defaults: ClassVar[Mapping[str, Any]] = {
        "update": {"lr": 5e-5, "head_lr": 2e-3, "epochs": 2, "batch_size": 16},
        "pretrain": {"lr": 1e-4, "head_lr": 1e-2, "schedule": "cosine", "epochs": 2, "batch_size": 32},
    }
    log_defaults: ClassVar[Mapping[str, Any]] = {
        "update": defaults["update"],
        "model.train_layers": 2,
        "data.pool_size": 10_000,
        "eval": {"size": 1000, "interim_size": 200},
        "params.er.replay_size": 64,
        "compare.strategies": ["frozen", "finetune", "er", "er@all", "offline"],
        "compare.settings": {"@all": {"params.er.successes": True}},
    }

    options: Options
    pretrained: Classifier
    _spellings: Mapping[str, str] = {}
    _head_training: HeadTraining | None = None
    """How f_0 is made, if `model.name` is a bare encoder."""
    _notes: Sequence[str] = ()

    # Data

    @classmethod
    def suits(cls, log: Sequence[Sample], architecture: Any) -> bool:
        """Take a classifier, or an encoder with a log whose answers repeat as labels do."""
        from sim.models.classifier import is_classifier, is_encoder

        labels = [normalise_label(sample.answers[0]) for sample in log if sample.answers]
        repeat = 2 * len(set(labels)) <= len(labels)
        return bool(architecture) and (is_classifier(architecture) or (is_encoder(architecture) and repeat))

    def read_corpus(self) -> Corpus:
        named, domains = self.config.data.columns, self.options.upstream_domains
        return reading.read_corpus(self, partial(read_source, named, domains))

    def group(self, sample: Sample) -> str:
        return Sample(sample.question).input_key

    def fit_live(self, sample: Sample) -> Sample:
        """Keep the text alone, and spell its label as the model will."""
        answers = () if any(map(self.judge.abstains, sample.answers)) else map(self._spelt, sample.answers)
        rejected = sample.rejected and self._spelt(sample.rejected)
        plain = replace(sample, context="", chat="", answers=tuple(dict.fromkeys(answers)), rejected=rejected)
        return super().fit_live(plain)

    def test_sets(self, upstream: BySource, evolving: BySource, ood: BySource) -> dict[str, list[Sample]]:
        """Measure refusals on every source, since a text of any of them may be out of scope."""
        every = interleave(dict(enumerate([*upstream.values(), *evolving.values(), *ood.values()])))
        judged = [sample for sample in every if sample.judged]
        return super().test_sets(upstream, evolving, ood) | {
            "ekg": [sample for sample in judged if not sample.answers],
            "far": [sample for sample in judged if sample.answers],
        }

    def build_pools(self, corpus: Corpus, log: Sequence[Sample]) -> Pools:
        """Build the pools, and set aside what a bare encoder is to be trained on."""
        self._settle_spellings(corpus, log)
        if self.config.stream.last_part and is_sorted_by_label(log):
            log = Random(self.config.data.split_seed).sample(log, len(log))
            self._notes = [
                "The log has no times and is sorted by label, so its rows were shuffled. "
                "To keep their order, number them in a column `time`."
            ]
        pools = super().build_pools(corpus, log)
        if self.pretrained.is_bare:
            # Its f_0 never served anyone, so that one's answers are only guesses, and nothing to keep.
            pools = pools.relabelled(lambda sample: sample if sample.judged else None)
            samples = self.pretraining_samples(corpus, 1)[0] if corpus["upstream"] else pools.memory
            self._head_training = HeadTraining(self, samples)
            self._add_to_base_model(samples)
        stream = pools.stream
        taught = [*pools.memory, *stream.upstream, *stream.evolving, *interleave(stream.ood), *stream.log]
        can_refuse = self._labels(self._labels_after(taught)).row(()) != NO_ROW
        return (
            pools
            if can_refuse or pools.held_out["ekg"]
            else replace(pools, held_out={**pools.held_out, "far": []})
        )

    def pretraining_samples(self, corpus: Corpus, validation_size: int) -> tuple[list[Sample], list[Sample]]:
        """Return those samples, and give their labels rows in the head."""
        if not self._spellings:
            self._settle_spellings(corpus, ())
        training, validation = super().pretraining_samples(corpus, validation_size)
        self._add_to_base_model(training)
        return training, validation

    def warnings(self, corpus: Corpus, built: Pools) -> Iterator[str]:
        yield from self._notes
        known, tested = self.pretrained.labels, built.held_out["ukr"]
        labels = {label for sample in tested for label in sample.answers}
        if self._head_training and not corpus["upstream"]:
            yield (
                f"{self.config.model.name} has no labels of its own, so the first version is that model "
                f"trained on {counted(len(self._head_training.samples), 'text')} with "
                f"{counted(len(known), 'label')}, from the first part of the log."
            )
        if labels and labels.isdisjoint(known):
            yield (
                f"The model knows none of the data's labels, such as {min(labels)!r}. Its own are "
                f"{', '.join(known):.200}. If they mean the same, rename them in its config.json."
            )
        for warning in super().warnings(corpus, built):
            if not (
                self._head_training and warning == ON_TRAINING_DATA.format("ukr")
            ):  # Its training left those out.
                yield warning

    # Training and answering

    def encode_query(self, query: Query) -> Ids:
        limit, tokenizer = self.config.model.max_input_tokens, self.pretrained.tokenizer
        return tokenizer(query.question, truncation=True, max_length=limit, split_special_tokens=True)[
            "input_ids"
        ]

    def encode_answer(self, answer: str) -> Ids:
        """Return the label's row in f_0. A new label gets its row from `admit`."""
        return [self._labels(self.pretrained.labels).row([answer])]

    def admit(self, model: Any, rows: Sequence[Example]) -> Sequence[Example]:
        """Give each new label the next spare row."""
        model.known_labels = self._labels(model.known_labels).extended(row.answers for row in rows)
        if len(model.known_labels) > self.options.max_labels:
            raise TrainingError(f"there are more than classify.max_labels={self.options.max_labels} labels")
        targets = self._targets(model, rows)
        return [replace(row, targets=(target,)) for row, target in zip(rows, targets, strict=True)]

    def state(self, model: Any) -> list[str]:
        return list(model.known_labels)

    def load_state(self, model: Any, state: list[str]) -> None:
        model.known_labels = list(state)

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        """Return the logits of the known labels. A row whose label is not among them has no loss."""
        import torch

        logits, features = self.pretrained.classify(model, [row.inputs for row in rows])
        targets = torch.tensor(self._targets(model, rows), device=logits.device)
        losses = torch.nn.functional.cross_entropy(
            logits, targets, ignore_index=NO_ROW, reduction="none", label_smoothing=label_smoothing
        )
        return list(map(Output, logits.split(1), losses.split(1), features))

    def predict(self, model: Any, inputs: Sequence[Ids]) -> list[str]:
        return self._best(model, self.pretrained.classify(model, inputs)[0])

    def answer(self, model: Any, queries: Sequence[Query], margins: bool) -> list[Answer]:
        if not margins:
            return super().answer(model, queries, margins)
        logits = self.pretrained.classify(model, list(map(self.encode_query, queries)))[0]
        others = logits.double().log_softmax(1)
        abstaining = others.new_full((len(others),), UNHEARD_OF)
        if (row := self._labels(model.known_labels).row(())) != NO_ROW:
            abstaining, others[:, row] = others[:, row].clone(), UNHEARD_OF
        found = self._best(model, logits), (abstaining - others.amax(1)).tolist(), self._best(model, others)
        return list(map(Answer, *found))

    def draft(self, base_model: Any, queries: Sequence[Query], probe: str | None) -> list[tuple[str, Tensor]]:
        if probe:
            raise TrainingError("task=classify has no prompts, so a strategy's `probe` must be null")
        with self.pretrained.inferring(base_model):
            logits, features = self.pretrained.classify(base_model, list(map(self.encode_query, queries)))
        return list(zip(self._best(base_model, logits), features.cpu(), strict=True))

    # The model

    def open_model(self) -> Classifier:
        from sim.models.classifier import open_classifier

        model = self.config.model
        if not normalise(model.abstention):
            raise InputError(
                f"model.abstention={model.abstention!r} is empty without its punctuation and articles."
            )
        classifier = open_classifier(model, self.options.max_labels)
        labels = self._labels(self._within_limit(classifier.labels))
        if twins := [name for row, name in enumerate(labels.names) if labels.row([name]) != row]:
            raise InputError(
                f"model.name={model.name} has two labels that count as {twins[0]!r}. "
                "Rename one in its config.json."
            )
        return classifier

    def make_ready(self, ranks: Handle[Rank], announce: Callable[[str], None]) -> None:
        if plan := self._head_training:
            if not self.has_base_model:
                announce(
                    f"Training the first version on {counted(len(plan.samples), 'text')} (only this once)"
                )
                plan.train(self, ranks)
            trained = self.config.model.model_copy(update={"name": str(plan.folder)})
            self.pretrained, plan.samples = self.opened(trained).pretrained, ()
        self.share()

    @property
    def base_model_cache(self) -> Path | None:
        return self._head_training.folder if self._head_training else None

    # Labels

    def _settle_spellings(self, corpus: Corpus, log: Sequence[Sample]) -> None:
        samples = [sample for sources in corpus.values() for sample in interleave(sources)]
        self._spellings = spellings(self.pretrained.labels, [*samples, *log])

    def _spelt(self, label: str) -> str:
        return self._spellings.get(normalise_label(label), label.strip())

    def _labels(self, names: Sequence[str]) -> Labels:
        return Labels(names, self.config.model.abstention)

    def _labels_after(self, samples: Sequence[Sample]) -> list[str]:
        """Return f_0's labels with those that the samples add, or raise if the head has no room for them."""
        known = self._labels(self.pretrained.labels)
        return self._within_limit(known.extended(sample.answers for sample in samples if sample.judged))

    def _add_to_base_model(self, samples: Sequence[Sample]) -> None:
        if len(labels := self._labels_after(samples)) == 1:  # transformers stores no classifier of one label.
            labels = self._labels(labels).extended([()])
        if len(labels) == 1:
            raise InputError("None of the texts that the first version is to be trained on has a label.")
        self.pretrained.labels = labels

    def _within_limit(self, labels: list[str]) -> list[str]:
        if len(labels) > self.options.max_labels:
            raise InputError(
                f"The model and the data have {len(labels):,} labels, and classify.max_labels is "
                f"{self.options.max_labels:,}. Raise it, if the column of labels is the right one."
            )
        return labels

    def _targets(self, model: Any, rows: Sequence[Example]) -> list[int]:
        known = self._labels(model.known_labels)
        return [known.row(row.answers) if row.targets[0] == NO_ROW else row.targets[0] for row in rows]

    def _best(self, model: Any, logits: Tensor) -> list[str]:
        return [model.known_labels[row] for row in logits.argmax(1).tolist()]
