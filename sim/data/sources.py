"""Which datasets fill the four roles, and reading them."""

from collections import defaultdict
from pathlib import Path

from sim.config.schema import GENERATED, ROLES, DataConfig, HubSource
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


def read_corpus(data: DataConfig) -> Corpus:
    sources = {role: sources_of(data, role) for role in ROLES}
    if not sources["upstream"]:
        raise InputError(
            "data.upstream is empty. List the data that the model was trained on, or set data.dir."
        )
    corpus: Corpus = {role: {} for role in ROLES}
    # Files first: a mistake in one shows before any download.
    listed = [(role, source) for role in ROLES for source in sources[role]]
    for role, source in sorted(listed, key=lambda entry: isinstance(entry[1], HubSource)):
        if sources[role].count(source) > 1:
            raise InputError(f"data.{role} lists {source} twice.")
        name, records = _read(source)
        domains = defaultdict(list)
        for record in records:
            domains[record.domain or name].append(record)
        for domain, members in domains.items():
            while domain in corpus[role]:
                domain += "'"
            corpus[role][domain] = members
    return corpus


def sources_of(data: DataConfig, role: str) -> list[str | HubSource]:
    if (given := getattr(data, role)) is not None:
        return given
    if data.dir is not None:
        if not Path(data.dir).is_dir():
            raise InputError(f"data.dir={data.dir} is not a folder.")
        zipped = [Path(data.dir, name) for name in IN_DIR[role]]
        return [str(file.with_suffix("") if file.with_suffix("").exists() else file) for file in zipped]
    if data.corpus == "generated":
        return [GENERATED + name for name in generated.BY_ROLE[role]]
    return list(ON_HUB[role]) if data.corpus == "hub" else []


def fingerprints(corpus: Corpus) -> dict[str, dict[str, str]]:
    """A hash of each source's records, whatever the form of its file."""
    return {
        role: {
            name: digest([(record.id, record.question, record.context, record.answers) for record in records])
            for name, records in sources.items()
        }
        for role, sources in corpus.items()
    }


def _read(source: str | HubSource) -> tuple[str, list[Record]]:
    if isinstance(source, HubSource):
        return f"{source.hub}:{source.split}", to_records(read_hub_rows(source), source.hub)
    if source.startswith(GENERATED):
        return source, generated.records(source.removeprefix(GENERATED))
    path = Path(source)
    return Path(path.name.removesuffix(".gz")).stem, to_records(read_rows(path), source)
