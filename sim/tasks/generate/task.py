"""The task of writing a reply to a prompt or a chat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, ClassVar

import strategies
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.data.logs.chats import last_user_turn
from sim.data.logs.labelled import labelled_samples
from sim.data.logs.layouts import Layouts
from sim.data.pools import Pools
from sim.data.rows import Columns, Rows
from sim.models.base import LanguageModel, Prompt
from sim.scorers.matching import Text
from sim.tasks.writing import SHORT_ANSWER, WritingTask
from strategies import Query


class Generate(WritingTask):
    """The task of writing free text in reply to a prompt or a chat."""

    class Options(strategies.Options):
        system: str | None = None
        """A system turn for the queries that have none."""

    scorer = Text
    free_text_scorer = "similarity"
    prompt_fields = ({"input"}, {"input", "context"})
    defaults: ClassVar[Mapping[str, Any]] = {"model.prompt": "{input}", "model.max_answer_tokens": 128}

    # Data

    @classmethod
    def matches_log(cls, log: Sequence[Sample], architecture: Any) -> bool:
        return True

    def table_columns(self) -> Columns:
        return Layouts(self.config.data).table_columns()

    def read(self, rows: Rows, origin: str) -> Sequence[Sample]:
        """Read labelled data, which has a log's layouts. Prompts alone get f_0's answers."""
        return labelled_samples(list(rows), origin, self.config.data, takes_prompts=True)

    def read_corpus(self) -> Mapping[str, Mapping[str, Sequence[Any]]]:
        corpus = super().read_corpus()
        for role, sources in corpus.items():
            for name, samples in sources.items():
                if samples[0].is_agreement and not (role.startswith("upstream") and self.config.stream.log):
                    raise InputError(
                        f"{name} has prompts without answers, which only data.upstream takes, beside a log."
                    )
        return corpus

    def truncate_live(self, sample: Sample) -> Sample:
        """Mark a sample whose prompt is shortened. One without an answer calls for the abstention."""
        answers = sample.answers
        if sample.judged and not answers:
            answers = (self.config.model.abstention,)
        kind = None if sample.kind == "unanswerable" else sample.kind
        shortened = self.prompt_for(sample.query).shortened
        flaw = self.untrainable_reason(answers, None)
        return replace(sample, answers=answers, kind=kind, shortened=shortened, flaw=flaw)

    def warnings(self, corpus: Any, built: Pools) -> Iterator[str]:
        samples = (*built.stream.log, *built.stream.upstream)
        words = median([len(sample.answers[0].split()) for sample in samples if sample.answers] or [0])
        if words > SHORT_ANSWER and not self.judge.is_chosen:
            yield (
                f"A typical right answer has {words:.0f} words, and scorer=text accepts only the same "
                "wording. For free text, set scorer=similarity, f1 or llm."
            )
        yield from super().warnings(corpus, built)

    # The prompt and the model

    def open_model(self) -> LanguageModel:
        self.language_model = super().open_model()
        if self._render(Query("?")).shortened:
            raise InputError(
                "model.prompt, generate.system and the chat template alone fill model.max_input_tokens. "
                "Raise that limit."
            )
        return self.language_model

    @property
    def prompts(self) -> list[str]:
        system = self.options.system
        return [f"system: {system}", f"user: {self.config.model.prompt}"] if system else super().prompts

    def _render(self, query: Query) -> Prompt:
        model = self.language_model
        query = Query(model.escape(query.question), model.escape(query.context), model.escape(query.chat))
        context = "" if query.chat else query.context.strip()  # A chat's other turns are its context.
        text = self.config.model.prompt.format(input=query.question, context=context)
        if context and "context" not in self.fields:
            text = f"{context}\n\n{text}"
        messages, tools = query.messages, query.tools
        messages[last_user_turn(messages)]["content"] = text
        if self.options.system and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": self.options.system})
        return model.chat_prompt(messages, tools)
