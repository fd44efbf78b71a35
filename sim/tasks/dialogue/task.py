"""The dialogue task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.data.pools import Pools
from sim.data.shortcomings import ON_TRAINING_DATA
from sim.data.sources import DefaultSources
from sim.models.base import Prompt
from sim.streams.builtin import Epochs
from sim.tasks import reading
from sim.tasks.base import Task
from sim.tasks.dialogue import sources
from sim.tasks.dialogue.encoding import EncodedPassage, EncodedQuery, Encoder
from sim.tasks.dialogue.metrics import ChoiceAccuracy, ReplyPerplexity, WebPerplexity
from sim.tasks.dialogue.options import DialogueOptions
from sim.tasks.dialogue.pools import build_dialogue_pools
from sim.tasks.dialogue.sources import DialogueCorpus
from strategies import Answer, Example, Query

if TYPE_CHECKING:
    from sim.tasks.dialogue.model import DoubleHeads


class Dialogue(Task):
    """The task in which GPT-2 learns to write and choose replies, and is watched for forgetting web text."""

    Options = DialogueOptions
    metrics = (ChoiceAccuracy, ReplyPerplexity, WebPerplexity)
    stream = Epochs
    data_roles: ClassVar[Sequence[str]] = tuple(sources.IN_DIR)
    default_sources = DefaultSources(sources.IN_DIR, sources.ON_HUB)
    ignored_keys = (
        *Task.ignored_keys,
        *("stream.alpha", "stream.beta", "stream.gamma", "data.split_by", "eval.min_ukr"),
    )
    test_options = ("test_distractors",)

    options: DialogueOptions
    language_model: DoubleHeads

    def open_model(self) -> DoubleHeads:
        from sim.tasks.dialogue.model import open_double_heads

        return open_double_heads(self.config.model, self.options.choice_weight)

    def read_corpus(self) -> DialogueCorpus:
        data = self.config.data
        if data.corpus == "generated" and data.upstream is None and not data.dir:
            raise InputError("The dialogue task has no generated data. Use --config dialogue.")
        return sources.read_dialogue_corpus(reading.sources_of(self))

    def fingerprints(self, corpus: DialogueCorpus) -> dict[str, Any]:
        return sources.dialogue_fingerprints(corpus)

    def build_pools(self, corpus: DialogueCorpus, log: Sequence[Sample]) -> Pools:
        return build_dialogue_pools(corpus, self.language_model, self.config, self.options)

    def pretraining_samples(self, corpus: Any, validation_size: int) -> tuple[list[Sample], list[Sample]]:
        raise InputError("`pretrain` is not for the dialogue task, whose f_0 is a GPT-2 as it was published.")

    def warnings(self, corpus: DialogueCorpus, built: Pools) -> Iterator[str]:
        config = self.config
        turns = _passages(built.stream.evolving)
        wanted = self.options.test_distractors
        if not corpus["upstream_test"]:
            yield ON_TRAINING_DATA.format("web_ppl")
        if config.stream.size > len(turns) == config.data.pool_size:
            yield f"data.pool_size leaves {len(turns):,} turns for stream.size."
        if not any(turn.passage.persona for turn in turns):
            yield "No training turn has a persona."
        tested = _passages(built.held_out["dialogue"])
        if short := sum(len(turn.example.distractors) < wanted for turn in tested):
            yield f"{short} held-out turns have fewer than {wanted} distractors."

    def _render(self, query: Query) -> Prompt:
        if isinstance(query, EncodedQuery):
            row = query.example
            return Prompt((*row.inputs, *row.targets, *chain(*row.distractors)))
        said = [turn["content"] for turn in query.messages if turn["role"] != "system"]
        system = [turn["content"] for turn in query.messages if turn["role"] == "system"]
        persona = "\n".join(system if query.chat else [query.context]).splitlines()
        encoder = Encoder(self.language_model, self.options.history, self.config.data.split_seed)
        ids, shortened = encoder.context(persona, said)
        if not ids:
            raise InputError("The last utterance alone is longer than model.max_input_tokens.")
        return Prompt(ids, shortened=shortened)

    def example(self, query: Query, answers: Sequence[str], scorer: str | None = None) -> Example:
        if not isinstance(query, EncodedQuery):
            return super().example(query, answers, scorer)
        if tuple(answers) == query.example.answers or not answers:
            return query.example
        return Example(query.example.inputs, self.language_model.answer_ids(answers[0]), tuple(answers))

    def answer(self, model: Any, queries: Sequence[Query], margins: bool) -> list[Answer]:
        """Choose a reply where a query offers some, with the loss of its text. Otherwise write one."""
        offers = [query for query in queries if isinstance(query, EncodedQuery)]
        if len(offers) < len(queries):
            return super().answer(model, queries, margins)
        ratings = self.language_model.rate(model, [query.example for query in offers])
        return [
            Answer(query.candidates[choice] if query.candidates else "", loss=loss)
            for query, (loss, choice) in zip(offers, ratings, strict=True)
        ]

    def correct(self, model: Any, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        return [choice == 0 for _, choice in self.language_model.rate(model, rows)]


def _passages(samples: Sequence[Sample]) -> list[EncodedPassage]:
    return [sample for sample in samples if isinstance(sample, EncodedPassage)]
