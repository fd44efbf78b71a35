"""The question-answering task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, cast

from sim.config.data import GENERATED, HubSource
from sim.config.schema import DEMO_MODEL
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.cache import cached_corpus, cached_pools
from sim.data.logs.chats import last_user_turn
from sim.data.pools import Pools
from sim.data.rows import Columns, Rows
from sim.data.sources import Corpus, DefaultSources, Source
from sim.metrics.builtin import METRICS
from sim.models.base import LanguageModel, Prompt
from sim.scorers.matching import Strict
from sim.scorers.normalise import normalise
from sim.tasks import reading
from sim.tasks.qa import generated
from sim.tasks.qa.fitting import fit_beginnings, fit_window
from sim.tasks.qa.hotpot import fit_paragraphs
from sim.tasks.qa.layouts import Record, renaming, to_records
from sim.tasks.writing import SHORT_ANSWER, WritingTask
from strategies import Query
from strategies.texts import digest as text_digest

if TYPE_CHECKING:
    from torch import Tensor

    from sim.models.generator import Generator

IN_DIR = {
    "upstream": ["squad1/train-v1.1.json.gz"],
    "upstream_test": ["squad1/dev-v1.1.json.gz"],
    "evolving": ["squad2/dev-v2.0.json.gz", "hotpotqa/hotpot_distractor.json.gz"],
    "ood": ["mrqa/NaturalQuestionsShort.jsonl.gz", "mrqa/TriviaQA-web.jsonl.gz", "mrqa/SearchQA.jsonl.gz"],
}
ON_HUB = {
    "upstream": [HubSource(hub="rajpurkar/squad")],
    "upstream_test": [HubSource(hub="rajpurkar/squad", split="validation")],
    "evolving": [
        HubSource(hub="rajpurkar/squad_v2", split="validation"),
        HubSource(hub="hotpotqa/hotpot_qa", config="distractor", split="validation"),
    ],
    "ood": [
        HubSource(
            hub="mrqa-workshop/mrqa",
            split="validation",
            subsets=["NaturalQuestionsShort", "TriviaQA-web", "SearchQA"],
            columns=["subset", "qid", "question", "context", "answers", "detected_answers"],
        )
    ],
}


class QA(WritingTask):
    """The task of answering a question on a context, or abstaining if the context has no answer."""

    name = "qa"
    columns = ("question", "context")
    optional_columns = ("answer", "answers")
    log_defaults: ClassVar[Mapping[str, Any]] = {
        "compare.strategies": [
            *("frozen", "memory", "guarded", "finetune", "er"),
            *("finetune@lora", "er@lora", "retrain@lora"),
        ]
    }
    scorer = Strict
    spelling = Strict.name
    metrics = tuple(METRICS[key] for key in ("efr", "ukr", "ekr", "ekg", "okr", "okg", "csr", "far", "nfr"))
    abstains = True
    default_sources = DefaultSources(IN_DIR, ON_HUB, generated.BY_ROLE)
    prompt_fields = ({"question", "context"},)

    # Data

    @classmethod
    def matches_log(cls, log: Sequence[Sample], architecture: Any) -> bool:
        """Take a log whose questions mostly have a context, and whose answers are mostly short."""
        answers = [sample.answers[0] for sample in log if sample.answers]
        is_short = 2 * sum(len(answer.split()) <= SHORT_ANSWER for answer in answers) >= len(answers)
        return is_short and 2 * sum(bool(row.context.strip()) and not row.chat for row in log) > len(log)

    def table_columns(self) -> Columns:
        headers = {usual: name for name, usual in renaming(self.config.data.columns).items()}
        required = [headers.get(name, name) for name in self.columns]
        return Columns(required, [headers.get(name, name) for name in self.optional_columns])

    def read(self, rows: Rows, origin: str) -> Sequence[Sample]:
        return to_records(rows, origin, self.config.data.columns)

    def read_corpus(self) -> Mapping[str, Mapping[str, Sequence[Sample]]]:
        def read(role: str, source: Source) -> Sequence[Sample]:
            if isinstance(source, str) and source.startswith(GENERATED):
                return generated.records(source.removeprefix(GENERATED))
            return reading.read_source(self, source)

        if not self._is_cached:
            return reading.read_corpus(self, read)
        sources = [source for _, source in reading.sources_of(self)]
        return cached_corpus(self.config.data, sources, lambda: reading.read_corpus(self, read))

    def group(self, sample: Sample) -> str:
        """Keep the questions on one context together, and those without a context by themselves."""
        return " ".join((sample.context.strip() or sample.question).casefold().split())

    def truncate_labelled(self, sample: Sample) -> Sample | None:
        """Shorten the context without cutting off its answer, and make some of HotpotQA unanswerable."""
        assert isinstance(sample, Record)
        if any(map(self.judge.abstains, sample.answers)):
            sample = replace(sample, answers=(), paragraphs=())
        if sample.answers and not self.language_model.can_say(sample.answers[0]):
            return None
        rng = Random(digest(self.config.data.split_seed, sample.question, sample.context))
        if sample.paragraphs:
            context, answers = fit_paragraphs(sample, self.spare_tokens, rng) or (None, ())
        else:
            context = fit_window(sample, self.spare_tokens, rng)
            answers = sample.answers
        if context is None:
            return None
        return self._truncated(sample, sample.question, context, answers, context != sample.context)

    def truncate_live(self, sample: Sample) -> Sample:
        """Keep the beginning of a long question or context, wherever the answer lies.

        In a chat, the context is what the other turns say.
        """
        answers = () if any(map(self.judge.abstains, sample.answers)) else sample.answers
        turns = sample.query.messages
        last = last_user_turn(turns)
        others = [turn["content"] for turn in (*turns[:last], *turns[last + 1 :])]
        whole_context = "\n".join(others) if sample.chat else sample.context
        question, context = fit_beginnings(sample.question, whole_context, self.spare_tokens)
        shortened = (question, context) != (sample.question, whole_context)
        if shortened:
            # A whole question stays out of the hash, so that its rephrasings share their context.
            cut = whole_context if question == sample.question else f"{sample.question} {whole_context}"
            sample = replace(sample, uncut=text_digest(cut))
        return self._truncated(sample, question, context, answers, shortened)

    def build_pools(self, corpus: Corpus, log: Sequence[Sample]) -> Pools:
        config = self.config
        build = super().build_pools
        if self.base_recipe or not self._is_cached:  # The demo is quick.
            return build(corpus, log)
        keys = {"max_input_tokens", "max_answer_tokens", "prompt", "abstention", "chat_template", "chat_date"}
        limits = config.model.model_dump(mode="json", include=keys)
        rules = config.data.model_dump(include={"split_seed", "split_by", "pool_size"}), config.eval.pool
        return cached_pools((corpus, self.revision, limits, rules), lambda: build(corpus, log))

    @property
    def _is_cached(self) -> bool:
        """A log is private, and the cache cannot see a subclass's code change."""
        return not self.config.stream.log and type(self) is QA

    def warnings(self, corpus: Corpus, built: Pools) -> Iterator[str]:
        if self.base_recipe and (
            any(not name.startswith(GENERATED) for sources in corpus.values() for name in sources)
            or any(
                self.pretrained.tokenizer.unk_token_id in self.prompt_for(sample.query).ids
                for sample in built.stream.log
            )
        ):
            yield "The demo's model knows only generated words. For real data, use --config small."
        yield from super().warnings(corpus, built)

    # The prompt and the model

    def spare_tokens(self, question: str, context: str) -> int:
        """Return how many more tokens the prompt could hold, which is negative if it is too long."""
        return self.config.model.max_input_tokens - len(self._filled(question, context))

    def _render(self, query: Query) -> Prompt:
        prompt = self._filled(query.question, query.context)
        if len(prompt) <= self.config.model.max_input_tokens:
            return prompt
        # A responder has added to a query that had been cut to fit.
        texts = fit_beginnings(query.question, query.context, self.spare_tokens)
        return replace(self._filled(*texts), shortened=True)

    def _filled(self, question: str, context: str) -> Prompt:
        model = self.language_model
        text = self.config.model.prompt.format(question=model.escape(question), context=model.escape(context))
        return Prompt(model.prompt_ids(text), [{"role": "user", "content": text}])

    def draft(self, base_model: Any, queries: Sequence[Query]) -> list[tuple[str, Tensor]]:
        from sim.tasks.qa.drafting import draft

        prompts = [self.prompt_for(query).ids for query in queries]
        without_questions = [self._filled("", query.context).ids for query in queries]
        return draft(cast("Generator", self.pretrained), base_model, prompts, without_questions)

    def open_model(self) -> LanguageModel:
        config = self.config.model
        if config.endpoint:
            return super().open_model()
        from sim.models.loading import open_generator
        from sim.tasks.qa import demo_model

        if config.name == DEMO_MODEL:
            self.base_recipe = demo_model.recipe(config)
            config = demo_model.stored(config)
        generator = open_generator(config)
        self.language_model = generator  # The checks make prompts.
        self._check_limits(generator)
        return generator

    def _truncated(
        self, sample: Sample, question: str, context: str, answers: tuple[str, ...], shortened: bool
    ) -> Sample:
        """Return a plain sample, without what only truncating it needed."""
        plain = Sample(**{field.name: getattr(sample, field.name) for field in fields(Sample)})
        flaw = self.untrainable_reason(answers, sample.scorer)
        return replace(
            plain,
            question=question,
            context=context,
            answers=answers,
            chat="",
            shortened=shortened,
            flaw=flaw,
        )

    def _check_limits(self, generator: Generator) -> None:
        abstention = self.config.model.abstention
        if not normalise(abstention):
            raise InputError(
                f"model.abstention={abstention!r} is empty without its punctuation and articles."
            )
        returned = generator.decode(generator.answer_ids(abstention))
        if not self.judge.abstains(returned):
            raise InputError(
                f"model.abstention={abstention!r} comes back from the tokenizer as {returned!r}, so the "
                "model could never say it. Choose other words."
            )
        if not generator.can_say(abstention):
            raise InputError(f"model.abstention={abstention!r} is longer than model.max_answer_tokens.")
        if self.spare_tokens("", "") <= 0:
            raise InputError("model.prompt alone fills model.max_input_tokens. Raise that limit.")
