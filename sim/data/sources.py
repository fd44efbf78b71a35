"""Which datasets fill the roles of question answering, and reading them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sim.config.schema import GENERATED, DataConfig, HubSource
from sim.data import generated
from sim.data.files import read_rows
from sim.data.hub import read_hub_rows
from sim.data.layouts import to_records
from sim.data.records import Record, digest
from sim.errors import InputError

Corpus = dict[str, dict[str, list[Record]]]
"""Records by role, then by source."""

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
        )
    ],
}


def read_corpus(data: DataConfig, needs_upstream: bool = True) -> Corpus:
    if data.evolving_test:
        raise InputError("Only the dialogue task reads data.evolving_test. Put questions in data.evolving.")
    corpus: Corpus = {role: {} for role in IN_DIR}
    for role, source in listed_sources(data, IN_DIR, ON_HUB, needs_upstream):
        domains = defaultdict(list)
        for record in _read(source):
            domains[record.domain or source_name(source)].append(record)
        for domain, members in domains.items():
            while domain in corpus[role]:
                domain += "'"
            corpus[role][domain] = members
    return corpus


def listed_sources(
    data: DataConfig,
    in_dir: Mapping[str, Sequence[str]],
    on_hub: Mapping[str, Sequence[HubSource]],
    needs_upstream: bool = True,
) -> Iterator[tuple[str, str | HubSource]]:
    """Each role of a task with each of its sources. Files come first: a mistake shows before any download."""

    def sources_of(role: str) -> Sequence[str | HubSource]:
        if (given := getattr(data, role)) is not None:
            return given
        if data.dir is not None:
            if not Path(data.dir).is_dir():
                raise InputError(f"data.dir={data.dir} is not a folder.")
            zipped = [Path(data.dir, name) for name in in_dir[role]]
            return [str(file.with_suffix("") if file.with_suffix("").exists() else file) for file in zipped]
        if data.corpus == "generated":
            return [GENERATED + name for name in generated.BY_ROLE.get(role, ())]
        return on_hub[role] if data.corpus == "hub" else []

    listed = [(role, source) for role in in_dir for source in sources_of(role)]
    if needs_upstream and all(role != "upstream" for role, _ in listed):
        raise InputError(
            "data.upstream is empty. List the data that your model was trained on. To use the built-in data "
            "instead, set data.dir, data.corpus=hub or, for the demo's, data.corpus=generated."
        )
    for role, source in sorted(listed, key=lambda entry: isinstance(entry[1], HubSource)):
        if listed.count((role, source)) > 1:
            raise InputError(f"data.{role} lists {source} twice.")
        yield role, source


def source_name(source: str | HubSource) -> str:
    if isinstance(source, HubSource):
        return f"{source.hub}:{source.split}"
    return source if source.startswith(GENERATED) else Path(Path(source).name.removesuffix(".gz")).stem


def fingerprints(corpus: Corpus) -> dict[str, dict[str, str]]:
    """A hash of each source's records, whatever the form of its file."""
    return {
        role: {name: fingerprint(records) for name, records in sources.items()}
        for role, sources in corpus.items()
    }


def fingerprint(records: Sequence[Record]) -> str:
    return digest([(record.id, record.question, record.context, record.answers) for record in records])


def _read(source: str | HubSource) -> list[Record]:
    if isinstance(source, HubSource):
        return to_records(read_hub_rows(source), source.hub)
    if source.startswith(GENERATED):
        return generated.records(source.removeprefix(GENERATED))
    return to_records(read_rows(Path(source)), source)
