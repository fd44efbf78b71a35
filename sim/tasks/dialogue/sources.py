"""Which datasets fill the dialogue task's roles, and reading them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from sim.config.data import HubSource
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.data.files import readers_for
from sim.data.rows import Columns, Record, explained, parse_records
from sim.data.sources import Source, columns_of, origin_of, rows_of, source_name
from sim.tasks.dialogue.parlai import parlai_rows

SILENCE = "__SILENCE__"
OPENING_UTTERANCES = 3
STRUCTURED = readers_for(Columns())
IN_DIR = {
    "upstream": ["webtext/webtext.train.jsonl.gz"],
    "upstream_test": [],
    "evolving": ["personachat/valid_self_original.txt.gz"],
    "evolving_test": [],
}
# Its main branch has a loading script, which `datasets` no longer runs.
PERSONA_CHAT = HubSource(hub="bavard/personachat_truecased", revision="refs/convert/parquet", folder="full")
ON_HUB = {
    "upstream": [HubSource(hub="Skylion007/openwebtext", rows=50_000)],
    "upstream_test": [],
    "evolving": [PERSONA_CHAT],
    "evolving_test": [PERSONA_CHAT.model_copy(update={"split": "validation"})],
}


@dataclass(frozen=True)
class Passage:
    """A reply with what leads up to it, or a web page, which is `text` alone."""

    id: str
    source: str
    group: str
    """The key of the passages that stay in one pool."""
    text: str
    persona: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    distractors: tuple[str, ...] = ()

    article: ClassVar[str] = ""
    split: ClassVar[None] = None

    @property
    def question(self) -> str:
        """What orders it within its group, when passages are split into pools as samples are."""
        return self.text


DialogueCorpus = dict[str, list[Passage]]
"""Passages by role."""


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)
    hint: ClassVar[str]

    @classmethod
    def parse(cls, place: str, record: Record) -> list[Self]:
        try:
            return [cls.model_validate(record)]
        except ValidationError as error:
            raise ValueError(f"{explained(error)}. {cls.hint}") from error


class _Page(_Row):
    hint = "Web text has a `text` column"
    text: str
    number: str


class _Turn(_Row):
    hint = "A turn has `conv_id`, `history`, `candidates` with the true reply last, and `personality`"
    personality: list[str] = Field([], validation_alias=AliasChoices("personality", "persona"))
    history: list[str]
    candidates: list[str] = Field(min_length=1)
    conv_id: str

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.candidates[-1]:
            raise ValueError("the true reply, its last candidate, is empty")
        self.history = [said for said in self.history if said not in ("", SILENCE)]
        return self


def read_dialogue_corpus(sources: Sequence[tuple[str, Source]]) -> DialogueCorpus:
    """Return the pages and the turns of `sources`, which are pairs of a role and a file or dataset."""
    corpus: DialogueCorpus = {role: [] for role in IN_DIR}
    for role, source in sources:
        if columns_of(source):
            raise InputError(f"Dialogues have fixed columns, so none can be named for {origin_of(source)}.")
        passages = _pages(source) if role.startswith("upstream") else _turns(source)
        if not passages:
            raise InputError(f"{origin_of(source)} holds nothing for data.{role}.")
        corpus[role] += passages
    if not corpus["evolving"]:
        raise InputError(
            "data.evolving is empty. List the dialogues to learn, or set data.dir or data.corpus=hub."
        )
    return corpus


def dialogue_fingerprints(corpus: DialogueCorpus) -> dict[str, dict[str, str]]:
    """Return a hash of each source's passages, whatever the form of its file."""
    contents: dict[str, dict[str, list[Any]]] = {role: defaultdict(list) for role in corpus}
    for role, passages in corpus.items():
        for passage in passages:
            content = (passage.text, passage.persona, passage.history, passage.distractors)
            contents[role][passage.source].append(content)
    return {
        role: {name: digest(rows) for name, rows in sources.items()} for role, sources in contents.items()
    }


def _pages(source: Source) -> list[Passage]:
    # Blank pages count towards the ids too.
    rows = (
        (place, {**row, "number": number} if isinstance(row, dict) else row)
        for number, (place, row) in enumerate(rows_of(source, STRUCTURED), 1)
    )
    return [
        Passage(page.number, source_name(source), digest(page.text.casefold().split()), page.text)
        for page in parse_records(rows, origin_of(source), _Page.parse)
        if page.text
    ]


def _turns(source: Source) -> list[Passage]:
    dialogues = defaultdict(list)
    rows = rows_of(source, {**STRUCTURED, ".txt": parlai_rows})
    for turn in parse_records(rows, origin_of(source), _Turn.parse):
        dialogues[turn.conv_id].append(turn)
    passages = []
    for dialogue_number, turns in enumerate(dialogues.values(), 1):
        # By how it opens, since ConvAI2 has each dialogue twice, once from each side.
        whole = max(([*turn.history, turn.candidates[-1]] for turn in turns), key=len)
        group = digest(whole[:OPENING_UTTERANCES])
        for turn_number, turn in enumerate(turns, 1):
            reply = turn.candidates[-1]
            passage = Passage(
                id=f"{dialogue_number}/{turn_number}",
                source=source_name(source),
                group=group,
                text=reply,
                persona=tuple(turn.personality),
                history=tuple(turn.history),
                distractors=tuple(text for text in dict.fromkeys(turn.candidates) if text not in ("", reply)),
            )
            passages.append(passage)
    return passages
