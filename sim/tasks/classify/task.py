"""The task of giving a text one label, from a set that grows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, field_validator

import strategies
from cluster.config import UpdateConfig
from sim.config.schema import DEMO_MODEL, NO_BUDGET, ModelConfig
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.data.pools import BySource, Pools, interleave
from sim.data.shortcomings import ON_TRAINING_DATA
from sim.data.sources import Corpus
from sim.metrics.builtin import METRICS
from sim.models.base import Ids, Request
from sim.models.labels import NO_ROW
from sim.models.recipe import Recipe
from sim.scorers.matching import Label
from sim.scorers.normalise import normalise, normalise_label
from sim.tasks import reading
from sim.tasks.base import Task
from sim.tasks.classify import clinc
from sim.tasks.classify.labels import label_key, spellings
from sim.tasks.classify.sources import DEFAULT_SOURCES, is_sorted_by_label, read_source
from sim.tasks.classify.starter import fit_head
from strategies import Answer, Query
from strategies.encodings import Encodings

if TYPE_CHECKING:
    from torch import Tensor

    from sim.models.classifier import Classifier


SLOWER_ROWS = ("er@all", "retrain", "finetune")
"""The rows that train weights. A comparison on a log adds them if it is given `compare.minutes`."""
LEAST_STEPS = 150
"""A new head needs about this many steps, however few its samples are."""


class Classify(Task):
    """The task of choosing a text's label among those that feedback has named, or abstaining."""

    class Options(strategies.Options):
        max_labels: int = Field(1024, ge=2, le=100_000)
        """The rows of the head, for the model's labels and all that are to come; at most 100,000."""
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
    ignored_keys = (*Task.ignored_keys, "model.max_answer_tokens")
    defaults: ClassVar[Mapping[str, Any]] = {
        "update": {"lr": 5e-5, "head_lr": 2e-3, "epochs": 2, "batch_size": 16},
        "pretrain": {"lr": 1e-4, "head_lr": 1e-2, "schedule": "cosine", "epochs": 2, "batch_size": 32},
    }
    log_defaults: ClassVar[Mapping[str, Any]] = {
        "strategy": "refit",
        "pretrain.head_only": True,
        "update": defaults["update"],
        "model.train_layers": 2,
        "data.pool_size": 10_000,
        "eval": {"size": 1000, "interim_size": 200},
        "params.er.replay_size": 64,
        "compare.strategies": ["frozen", "refit", "refit@cautious", "guarded"],
        "compare.settings": {
            "@cautious": {"params.refit": {"cost": 0.12, "balance": 0.0, "ngram_weight": 1.4}},
            "@all": {"params.er.successes": True},
        },
    }
    most_log_episodes = 16  # Each update of `refit` goes over all labels so far.
    parses_logs = False
    default_sources = DEFAULT_SOURCES
    test_options = ("upstream_domains",)

    options: Options
    language_model: Classifier
    _spellings: Mapping[str, str | None] = {}
    _notes: Sequence[str] = ()

    # Data

    @classmethod
    def matches_log(cls, log: Sequence[Sample], architecture: Any) -> bool:
        """Take a classifier, or an encoder with a log whose answers repeat as labels do."""
        from sim.models.classifier import is_classifier, is_encoder

        labels = [normalise_label(sample.answers[0]) for sample in log if sample.answers]
        repeat = 2 * len(set(labels)) <= len(labels)
        return bool(architecture) and (is_classifier(architecture) or (is_encoder(architecture) and repeat))

    def settings_for_log(self) -> Mapping[str, Any]:
        from sim.models.classifier import is_classifier, is_encoder
        from sim.models.loading import read_architecture

        config, settings = self.config, dict(self.log_defaults)
        if config.compare.minutes:
            settings["compare.strategies"] = [*settings["compare.strategies"], *SLOWER_ROWS]
        if config.model.name == DEMO_MODEL:
            return settings
        architecture = read_architecture(config.model)
        if is_classifier(architecture):
            # Its embedding has been trained for these texts, and a label that it lacks gets few corrections.
            settings |= {"params.refit.ngram_weight": 0.9, "params.refit.balance": 0.75}
        elif is_encoder(architecture) and not config.data.upstream:
            # A starter model never served, so it has no skills to keep, and its labels may be long dead.
            settings["compare.budget"] = NO_BUDGET
        return settings

    def read_corpus(self) -> Corpus:
        return reading.read_corpus(self, partial(read_source, self.config, self.options.upstream_domains))

    def group(self, sample: Sample) -> str:
        return Sample(sample.question).input_key

    def truncate_live(self, sample: Sample) -> Sample:
        """Keep the text alone, and spell its label as the model will."""
        answers = () if any(map(self.judge.abstains, sample.answers)) else map(self._spelt, sample.answers)
        rejected = sample.rejected and self._spelt(sample.rejected)
        plain = replace(sample, context="", chat="", answers=tuple(dict.fromkeys(answers)), rejected=rejected)
        return super().truncate_live(replace(plain, logged=sample.logged and self._spelt(sample.logged)))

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
        self._notes = list(self._on_unlabelled(corpus, log))
        corpus = self._labelled(corpus)
        log = [
            sample if self._has_label(sample) else replace(sample, answers=(), judged=False) for sample in log
        ]
        if self.config.stream.last_part and is_sorted_by_label(log):
            log = Random(self.config.data.split_seed).sample(log, len(log))
            self._notes.append(
                "The log has no times and is sorted by label, so its rows were shuffled. "
                "To keep their order, number them in a column `time`."
            )
        pools = super().build_pools(corpus, log)
        if self.language_model.is_bare:
            # Its f_0 never served anyone, so that one's answers are only guesses, and nothing to keep.
            pools = pools.relabelled(lambda sample: sample if sample.judged else None)
            samples = self.pretraining_samples(corpus, 1)[0] if corpus["upstream"] else pools.memory
            self.base_recipe = self._head_recipe(samples)
            self._add_to_base_model(samples)
        stream = pools.stream
        taught = [*pools.memory, *stream.upstream, *stream.evolving, *interleave(stream.ood), *stream.log]
        if (
            self.language_model.rows_of(self._labels_after(taught)).row(()) == NO_ROW
            and not pools.held_out["ekg"]
        ):
            return replace(pools, held_out={**pools.held_out, "far": []})  # It will never refuse a text.
        return pools

    def pretraining_samples(self, corpus: Corpus, validation_size: int) -> tuple[list[Sample], list[Sample]]:
        """Return those samples, and give their labels rows in the head."""
        if not self._spellings:
            self._settle_spellings(corpus, ())
        training, validation = super().pretraining_samples(self._labelled(corpus), validation_size)
        self._add_to_base_model(training)
        return training, validation

    def warnings(self, corpus: Corpus, built: Pools) -> Iterator[str]:
        yield from self._notes
        known = self.language_model.labels
        tested = built.held_out["ukr"]
        labels = {label for sample in tested for label in sample.answers}
        if self.base_recipe and not corpus["upstream"]:
            yield (
                f"{self.config.model.name} has no labels of its own, so the first version is that model "
                f"trained on {counted(len(self.base_recipe.samples), 'text')} with "
                f"{counted(len(known), 'label')}, from the first part of the log."
            )
        if labels and labels.isdisjoint(known):
            yield (
                f"The model knows none of the data's labels, such as {min(labels)!r}. Its own are "
                f"{', '.join(known):.200}. If they mean the same, rename them in its config.json."
            )
        # A head that is trained here never sees the test set.
        untrue = ON_TRAINING_DATA.format("ukr") if self.base_recipe else None
        yield from (warning for warning in super().warnings(corpus, built) if warning != untrue)

    def label_set(self, model: Any) -> tuple[Mapping[str, str], int]:
        return _with_labels(spellings(model.known_labels, ())), self.options.max_labels

    @property
    def labels_in_data(self) -> Mapping[str, str]:
        return _with_labels(self._spellings)

    # The prompt and the model

    def encode_query(self, query: Query) -> Ids:
        cutting = {"truncation": True, "max_length": self.config.model.max_input_tokens}
        return self.language_model.tokenizer(query.question, split_special_tokens=True, **cutting)[
            "input_ids"
        ]

    def answer(self, model: Any, queries: Sequence[Query], margins: bool) -> list[Answer]:
        prompts = [self.prompt_for(query) for query in queries]
        if margins:
            return self.language_model.abstention_margins(model, prompts, self.judge.abstains)
        samplings = [query.sampling for query in queries]
        return self.language_model.answer(model, list(map(Request.of, prompts, samplings)))

    def draft(self, base_model: Any, queries: Sequence[Query]) -> list[tuple[str, Tensor]]:
        inputs = [self.prompt_for(query).ids for query in queries]
        readings = self.language_model.readings(base_model, inputs, self.config.cluster.serve_tokens)
        return [(base_model.known_labels[int(found.logits.argmax())], found.features) for found in readings]

    def encodings(self, base_model: Any, queries: Sequence[Query], batch_tokens: int) -> Encodings:
        inputs = [self.prompt_for(query).ids for query in queries]
        return self.language_model.encodings(base_model, inputs, batch_tokens)

    def open_model(self) -> Classifier:
        from sim.models.classifier import open_classifier

        model = self.config.model
        if not normalise(model.abstention):
            raise InputError(
                f"model.abstention={model.abstention!r} is empty without its punctuation and articles."
            )
        key = partial(label_key, abstention=model.abstention)
        classifier = open_classifier(model, self.options.max_labels, key)
        labels = classifier.rows_of(self._within_limit(classifier.labels))
        if twins := [name for row, name in enumerate(labels.names) if labels.row([name]) != row]:
            raise InputError(
                f"model.name={model.name} has two labels that count as {twins[0]!r}. "
                "Rename one in its config.json."
            )
        return classifier

    def _head_recipe(self, samples: Sequence[Sample]) -> Recipe:
        """Return how a bare encoder gets its head. That does not depend on what the run goes on to train."""
        model = self.config.model
        if not samples:
            raise InputError(
                f"model.name={model.name} has no labels of its own, and there are no labelled texts to "
                "give it any. Add data.upstream, or raise stream.first_part."
            )
        # Not over the config's `update`, in which the rows of a comparison differ.
        update = self.config.pretrain.over(UpdateConfig())
        epochs = max(update.epochs, ceil(LEAST_STEPS / ceil(len(samples) / update.batch_size)))
        update = update.model_copy(update={"epochs": epochs})
        head_only = self.config.pretrain.head_only
        training = "head only" if head_only else update
        settings = (model.max_input_tokens, model.dropout, model.precision, model.abstention, training)
        texts = [(sample.question, sample.answers) for sample in samples]
        return Recipe(
            name=f"classifier-{digest(self.language_model.revision, settings, texts)}",
            title=f"the first version on {counted(len(samples), 'text')}",
            samples=samples,
            model=ModelConfig(name=model.name, train_embeddings=False),
            update=update,
            cluster=self.config.cluster,
            fit=fit_head if head_only else None,
        )

    # Labels

    def _settle_spellings(self, corpus: Corpus, log: Sequence[Sample]) -> None:
        sources = [samples for by_name in corpus.values() for samples in by_name.values()]
        self._spellings = spellings(self.language_model.labels, [*sources, log])

    def _spelt(self, label: str) -> str:
        return self._spellings.get(normalise_label(label)) or label.strip()

    def _has_label(self, sample: Sample) -> bool:
        """Tell whether a sample's label is known. An empty one is, and means that it is out of scope."""
        return sample.judged and all(
            self._spellings.get(normalise_label(label), label) for label in sample.answers
        )

    def _labelled(self, corpus: Corpus) -> Corpus:
        return {
            role: {
                name: kept
                for name, samples in by_name.items()
                if (kept := list(filter(self._has_label, samples)))
            }
            for role, by_name in corpus.items()
        }

    def _on_unlabelled(self, corpus: Corpus, log: Sequence[Sample]) -> Iterator[str]:
        """Yield a sentence for each source with rows whose label says that there is none."""
        sources = [(name, samples) for by_name in corpus.values() for name, samples in by_name.items()]
        for name, samples in [*sources, ("the log", [sample for sample in log if sample.judged])]:
            if count := sum(not self._has_label(sample) for sample in samples):
                yield (
                    f"Unlabelled, and so neither learned from nor tested: {counted(count, 'row')} of {name}, "
                    "with a label such as -1, N/A or #REF!."
                )

    def _labels_after(self, samples: Sequence[Sample]) -> list[str]:
        """Return f_0's labels with those that the samples add, or raise if the head has no room for them."""
        known = self.language_model.rows_of(self.language_model.labels)
        return self._within_limit(known.extended(sample.answers for sample in samples if sample.judged))

    def _add_to_base_model(self, samples: Sequence[Sample]) -> None:
        labels = self._labels_after(samples)
        if len(labels) == 1:  # transformers stores no classifier of one label.
            labels = self.language_model.rows_of(labels).extended([()])
        if len(labels) == 1:
            raise InputError("None of the texts that the first version is to be trained on has a label.")
        self.language_model.labels = labels

    def _within_limit(self, labels: list[str]) -> list[str]:
        if len(labels) > self.options.max_labels:
            raise InputError(
                f"The model and the data have {len(labels):,} labels, and classify.max_labels is "
                f"{self.options.max_labels:,}. Raise it, if the column of labels is the right one."
            )
        return labels


def _with_labels(spelt: Mapping[str, str | None]) -> dict[str, str]:
    return {text: label for text, label in spelt.items() if label}
