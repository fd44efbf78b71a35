"""The task of giving a fact's present answer."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar

from pydantic import Field

from sim.config.data import HubSource
from sim.config.validation import options_of
from sim.core.hashing import digest
from sim.core.samples import Sample, numbered
from sim.data.pools import Pools
from sim.data.rows import Columns, Rows
from sim.data.sources import DefaultSources
from sim.metrics.builtin import METRICS
from sim.tasks import reading
from sim.tasks.facts import metrics as of_facts
from sim.tasks.facts import pools
from sim.tasks.facts.layouts import Correction, column_names, read_corrections
from sim.tasks.facts.stream import Corrections
from sim.tasks.generate.task import Generate

Corpus = Mapping[str, Mapping[str, Sequence[Any]]]


class Facts(Generate):
    """The task of answering questions whose right answers arrive as corrections, and may change."""

    class Options(Generate.Options):
        test_size: int = Field(1000, ge=1)
        """The most facts in a run. Those beyond them are for tuning, with `eval.pool=validation`."""

    metrics = (
        METRICS["efr"],
        of_facts.Kept,
        of_facts.Rephrased,
        of_facts.Unchanged,
        of_facts.Related,
        of_facts.Stale,
        METRICS["csr"],
    )
    stream = Corrections
    data_roles: ClassVar[Sequence[str]] = ("facts", "upstream")
    default_sources = DefaultSources(
        in_dir={"facts": ["qaedit/QAEdit_inter_1k.json.gz"]},
        on_hub={"facts": [HubSource(hub="WenDingY/QAEdit")]},
    )
    ignored_keys = ("stream.alpha", "stream.beta", "stream.gamma")
    test_options = ("test_size",)
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.prompt": "{input}",
        "params.memory": {"budget": 1.8, "least_similarity": 0.4, "rare_words": 0.5, "relation": 0.76},
    }

    @classmethod
    def matches_log(cls, log: Sequence[Sample], architecture: Any) -> bool:
        return False

    def table_columns(self) -> Columns:
        names = column_names(self.config.data)
        remedy = "Name your own with data.columns.input and data.columns.answer"
        return Columns((names["question"], names["answer"]), remedy=remedy)

    def read(self, rows: Rows, origin: str) -> Sequence[Sample]:
        return numbered(read_corrections(rows, origin, self.config.data))

    def read_corpus(self) -> Corpus:
        """Read the corrections, and from `data.upstream` further unrelated questions."""
        readers = {"facts": self, "upstream": Generate(self.options, self.config)}
        return reading.read_corpus(self, lambda role, source: reading.read_source(readers[role], source))

    def fingerprints(self, corpus: Corpus) -> dict[str, Any]:
        return {
            role: {name: digest(samples) for name, samples in sources.items()}
            for role, sources in corpus.items()
        }

    def build_pools(self, corpus: Corpus, log: Sequence[Sample]) -> Pools:
        unrelated = [text for correction in _corrections(corpus) for text in correction.unrelated]
        unrelated += [sample.question for samples in corpus["upstream"].values() for sample in samples]
        room = Corrections.room(self.config, options_of(Corrections, self.config))
        split = pools.split_facts(self._facts(corpus), self.options.test_size)
        return pools.build_pools(self, split, unrelated, room)

    def warnings(self, corpus: Corpus, built: Pools) -> Iterator[str]:
        given = sum(not fact.corrections[0].split for fact in self._facts(corpus))
        used = len(built.held_out["kept"])
        if self.config.data.facts and self.config.eval.pool == "test" and used < given:
            yield (
                f"The stream brings {used:,} of the {given:,} facts in data.facts. "
                "For more, raise facts.test_size and stream.episodes."
            )
        if not built.held_out["unchanged"]:
            yield (
                "There are no unrelated questions, so nothing shows what an update breaks. "
                "Add an `unrelated` column, or data.upstream."
            )

    def _facts(self, corpus: Corpus) -> list[pools.Fact]:
        return pools.facts_of(_corrections(corpus), self.config.data.split_seed)


def _corrections(corpus: Corpus) -> list[Correction]:
    return list(chain.from_iterable(corpus["facts"].values()))
