"""The responder that answers from stored corrections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Self

from strategies.example import Example
from strategies.matching.entries import Entries, Entry
from strategies.matching.keys import Keys, Neighbours
from strategies.matching.sameness import VERIFIER, TextModels, first_same
from strategies.matching.scale import COMMON, TEXTS, Scale
from strategies.responder import Answer, Query, Responder, ServedModel
from strategies.state import savable
from strategies.texts import digest, folded

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from numpy.typing import NDArray
    from torch import Tensor

CANDIDATES = 32
"""The nearest keys that are looked at for a query."""
MOST_SCANNED = 4096
"""A context with more entries is searched through the index, which is approximate, and not key by key."""
MOST_PENALTY = 0.1
"""How far a lack of shared rare words can lower a cosine, since a free rephrasing keeps few of them."""
SAME_SUBJECT = 0.5
"""The overlap of rare words above which two questions have one subject."""
MOST_PEERS, USUAL_ANSWERS = 16, 256
"""How many stored answers stand for those to one wording, and for all of them."""


@savable
@dataclass(frozen=True)
class Lookup(Responder):
    """A responder that gives the answer of a stored question that is near enough, and asks the same thing.

    An entry answers only in its own context. `Memory.Options` describes the fields that it has too.
    """

    passes_answers_on: ClassVar[bool] = True

    encoder: str | None
    rare_words: float
    relation: float | None
    threshold: float
    entries: Entries
    graph: Keys | None = None
    """Each entry's key, under its number."""
    verify: bool = True
    verifier: str = VERIFIER

    def __post_init__(self) -> None:
        # From a file or another process, these two come as plain values.
        if not isinstance(self.entries, Entries):
            object.__setattr__(self, "entries", Entries(self.entries))
        if not isinstance(self.graph, Keys | None):
            object.__setattr__(self, "graph", Keys.from_plain(self.graph))

    @property
    def needs_base_model(self) -> bool:
        return self.encoder is None

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        found, contexts = list(map(self.find, queries)), self.entries.by_context
        new = [
            place
            for place, query in enumerate(queries)
            if found[place] is None and context_hash(query) in contexts and self._is_read(query, model)
        ]
        if new:
            matches = self._serving(model).matches([queries[place] for place in new], model)
            for place, entry in zip(new, matches, strict=True):
                found[place] = entry
        others = iter(
            model.answer([query for query, entry in zip(queries, found, strict=True) if entry is None])
        )
        return [
            next(others) if entry is None else Answer(self.entries[entry][2] or model.abstention)
            for entry in found
        ]

    def find(self, query: Query | Example) -> int | None:
        """Return the entry of this very question, whatever its case and spacing, if there is one."""
        return self.entries.find(query.question, context_hash(query))

    def matches(self, queries: Sequence[Query], model: ServedModel) -> list[int | None]:
        """Return for each query the entry that it rephrases, if there is one."""
        import torch

        if self.encoder:
            keys = model.embeddings([query.question for query in queries], self.encoder)
        else:
            keys = torch.stack([features for _, features in model.drafts(queries)])
        scale, found = self.scale(model), []
        for query, key in zip(queries, keys, strict=True):
            ranked = self.ranked(query.question, key, context_hash(query), scale)
            near = [entry for score, entry in ranked if score > self.threshold]
            entry = self._first_same(query.question, near, model)
            is_match = entry is not None and self._has_same_relation(query.question, entry, model.embeddings)
            found.append(entry if is_match else None)
        return found

    def scale(self, models: TextModels) -> Scale:
        """Return the scale of the keys' cosines."""
        return Scale.fitted(models.embeddings(TEXTS, self.encoder)) if self.encoder else COMMON

    def ranked(
        self, question: str, key: Tensor, context: str | None = None, scale: Scale = COMMON
    ) -> list[tuple[float, int]]:
        """Return the nearest entries, each after its similarity on the common scale, the best first.

        Args:
            question: The query's text.
            key: The query's key.
            context: The hash of the context to search in, or None to search all entries.
            scale: The scale of the keys' cosines.
        """
        import numpy as np
        from torch.nn.functional import normalize

        if not self.entries or (context is not None and context not in self.entries.by_context):
            return []
        numbers, cosines = self._nearest(normalize(key.float(), dim=0).numpy(), context)
        entries = numbers.tolist()
        scores = scale.converted(cosines, to=COMMON)
        if share := self.rare_words:
            overlaps = np.array([self.entries.vocabulary.overlap(question, entry) for entry in entries])
            scores = np.maximum((1 - share) * scores + share * overlaps, scores - MOST_PENALTY)
        return sorted(zip(scores.tolist(), entries, strict=True), reverse=True)

    def with_answers(
        self, rows: Sequence[Example], keys_of: Callable[[Sequence[Example]], Tensor], models: TextModels
    ) -> Self:
        """Return a lookup that also has these rows. A row replaces any earlier answer to its question."""
        changes: dict[int, Entry] = {}
        new: dict[int, Example] = {}
        new_numbers: dict[tuple[str, str], int] = {}
        for row in rows:
            context, answer = context_hash(row), row.answers[0] if row.answers else None
            number = self.find(row)
            if number is None:
                next_number = self.entries.next_number + len(new)
                number = new_numbers.setdefault((folded(row.question), context), next_number)
                new.setdefault(number, row)
            elif self.entries[number][2] != answer:
                for other in self._rephrasings(number, models):
                    changes.setdefault(other, (*self.entries[other][:2], answer))
            changes[number] = row.question, context, answer
        entries = self.entries.with_changes(changes)
        if not new:
            return replace(self, entries=entries)
        keys = keys_of(list(new.values()))
        graph = self.graph.with_keys(new, keys) if self.graph else Keys.of(new, keys)
        return replace(self, entries=entries, graph=graph)

    def with_current_keys(self, models: TextModels) -> Self:
        """Return a lookup whose keys are what its encoder now gives, which is usually this one.

        Format 2 pooled every encoder by the mean, and gave it no prompt.
        """
        import torch

        if not (self.encoder and self.entries):
            return self
        some = list(islice(self.entries, 8))
        stored = torch.tensor(self._keys.get(some))
        if are_current(stored, [self.entries[entry][0] for entry in some], self.encoder, models):
            return self
        questions = [question for question, _, _ in self.entries.values()]
        return replace(self, graph=Keys.of(self.entries, models.embeddings(questions, self.encoder)))

    def without(self, query: Query) -> Self:
        number = self.find(query)
        if number is None:
            return self
        entries = Entries(self.entries)
        del entries[number]
        return replace(self, entries=entries, graph=self._keys.without(number))

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def __deepcopy__(self, _: object) -> Self:
        return self  # It never changes, and its open index cannot be copied.

    def _serving(self, models: TextModels) -> Self:
        """Return `with_current_keys`, worked out once."""
        if "_current" not in vars(self):
            current = self.with_current_keys(models)
            vars(self)["_current"] = (
                None if current is self else current
            )  # A cycle would keep old versions alive.
        return vars(self)["_current"] or self

    def _is_read(self, query: Query, model: ServedModel) -> bool:
        """Tell whether a query's key stands for all of it."""
        if self.encoder:
            return model.encoder_reads(query.question, self.encoder)
        return self.verify or model.reads_whole(query)  # Without an encoder, `verify` compares the words.

    def _nearest(self, vector: NDArray[Any], context: str | None) -> Neighbours:
        """Return the entries of a context whose keys are nearest to `vector`."""
        import numpy as np

        among = self.entries if context is None else self.entries.by_context[context].values()
        if context is None and len(among) > MOST_SCANNED:
            # Only calibration searches all entries, with the same questions after each update.
            return self._keys.nearest(vector, CANDIDATES, recurs=True)
        # The index holds all contexts, so it is asked for more until enough are from this one.
        count = CANDIDATES
        while len(among) > max(count, MOST_SCANNED):
            close = self._keys.nearest(vector, count, recurs=False)
            is_here = np.array([self.entries[entry][1] == context for entry in close.numbers.tolist()])
            if is_here.sum() >= CANDIDATES:
                return Neighbours(close.numbers[is_here], close.cosines[is_here]).best(CANDIDATES)
            count *= 4
        if context not in self._scanned:
            self._scanned[context] = np.array(sorted(among)), self._keys.get(sorted(among))
        numbers, keys = self._scanned[context]
        return Neighbours(numbers, keys @ vector).best(CANDIDATES)

    def _first_same(self, question: str, entries: Sequence[int], models: TextModels) -> int | None:
        """Return the first of these entries that asks what `question` does."""
        stored = {self.entries[entry][0]: entry for entry in entries}
        read = (text for text in stored if not self.encoder or models.encoder_reads(text, self.encoder))
        if self.verify:
            same = first_same(question, read, self.verifier if self.encoder else None, models)
        else:
            same = next(read, None)
        return None if same is None else stored[same]

    def _has_same_relation(
        self, question: str, entry: int, embed: Callable[[Sequence[str], str], Tensor]
    ) -> bool:
        """Tell whether a question about an entry's subject also asks for the same thing.

        It does not if it is worded otherwise, and as entries are whose answers are of another kind.
        """
        from torch.nn.functional import normalize

        if self.relation is None or self.encoder is None:
            return True
        asked, stored = self.entries.vocabulary.wordings(question, entry)
        peers = list(
            islice((other for other in self.entries.vocabulary.worded(asked) if other != entry), MOST_PEERS)
        )
        if not peers:
            return True
        texts = [
            self.entries[other][2] or "" for other in (entry, *peers, *islice(self.entries, USUAL_ANSWERS))
        ]
        wordings, answers = embed([str(asked), str(stored)], self.encoder), embed(texts, self.encoder)
        kinds = normalize(answers[: 1 + len(peers)] - answers[1 + len(peers) :].mean(0))
        return bool(wordings[0] @ wordings[1] + (kinds[1:] @ kinds[0]).mean() > self.relation)

    def _rephrasings(self, entry: int, models: TextModels) -> list[int]:
        """Return the entries with this one's context and answer that ask the same. Rare words find those."""
        if not self.rare_words:
            return []
        question, *rest = self.entries[entry]
        return [
            other
            for other, (_, *context_and_answer) in self.entries.items()
            if other != entry
            and context_and_answer == rest
            and self.entries.vocabulary.overlap(question, other) > SAME_SUBJECT
            and self._first_same(question, [other], models) is not None
        ]

    @property
    def _keys(self) -> Keys:
        assert self.graph is not None
        return self.graph

    @cached_property
    def _scanned(self) -> dict[str | None, tuple[NDArray[Any], NDArray[Any]]]:
        """The entries and keys of each context that has been scanned."""
        return {}


def context_hash(query: Query | Example) -> str:
    """Return a hash of a query's whole context. Long ones may differ only where the model does not read."""
    return query.uncut or digest(query.context)


def are_current(keys: Tensor, questions: Sequence[str], encoder: str, models: TextModels) -> bool:
    """Tell whether the encoder still gives these keys. One will do, as a question may have been respelt."""
    fresh = models.embeddings(questions, encoder)
    return fresh.shape == keys.shape and bool((fresh - keys).norm(dim=1).min() < 1e-3)
