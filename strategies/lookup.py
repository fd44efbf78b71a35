"""The responder that answers from stored corrections."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from strategies.learner import Example
from strategies.responder import Answer, Query, Responder, ServedModel
from strategies.subjects import Vocabulary

if TYPE_CHECKING:  # Checking a config imports this package, and should not wait for torch.
    from torch import Tensor
    from usearch.index import Index

CANDIDATES = 32
"""The nearest keys that are looked at for a query."""
MOST_PENALTY = 0.1
"""How far a lack of shared rare words can lower a cosine, since a free rephrasing keeps few of them."""
SAME_SUBJECT = 0.5
"""The overlap of rare words above which two questions have one subject."""
MOST_PEERS, USUAL_ANSWERS = 16, 256
"""How many stored answers stand for those to one wording, and for all of them."""

Entry = tuple[str, str, str | None]
"""A question, a hash of its context, and its answer, which is None for the abstention."""


@dataclass(frozen=True)
class Lookup(Responder):
    """A responder that gives the answer of the nearest stored question, if that is near enough.

    An entry answers only in its own context. `Memory.Options` describes the first three fields.
    """

    encoder: str | None
    rare_words: float
    relation: float | None
    threshold: float
    entries: dict[int, Entry]
    graph: Tensor | None = None
    """The bytes of USearch's HNSW index, which holds each entry's key under its number."""

    @property
    def needs_base_model(self) -> bool:
        return self.encoder is None

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        import torch

        found = list(map(self.find, queries))
        if new := [place for place, entry in enumerate(found) if entry is None]:
            asked = [queries[place] for place in new]
            keys = (
                model.embeddings([query.question for query in asked], self.encoder)
                if self.encoder
                else torch.stack([features for _, features in model.drafts(asked)])
            )
            for place, query, key in zip(new, asked, keys, strict=True):
                score, entry = self.nearest(query.question, key, _digest(query.context))
                if score > self.threshold and self._asks_the_same(query.question, entry, model.embeddings):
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
        return self._numbers.get((_folded(query.question), _digest(query.context)))

    def nearest(self, question: str, key: Tensor, context: str | None = None) -> tuple[float, int]:
        """Return the best similarity and its entry, within the context of this hash if one is given."""
        import numpy as np

        among: Collection[int] = self.entries if context is None else self._contexts.get(context, ())
        vector = key.float().numpy()
        if len(among) > CANDIDATES:
            close = self._index.search(vector, CANDIDATES, threads=1).keys.tolist()
            among = [entry for entry in close if entry in among]
        if not (entries := list(among)):
            return -1.0, -1
        stored = np.stack(self._index.get(np.array(entries)))  # type: ignore[arg-type]
        scores = stored @ vector / (np.linalg.norm(stored, axis=1) * np.linalg.norm(vector))
        if share := self.rare_words:
            overlaps = np.array([self._vocabulary.overlap(question, entry) for entry in entries])
            scores = np.maximum((1 - share) * scores + share * overlaps, scores - MOST_PENALTY)
        return max(zip(scores.tolist(), entries, strict=True))

    def with_answers(self, rows: Sequence[Example], keys_of: Callable[[Sequence[Example]], Tensor]) -> Self:
        """Return a lookup that also has these rows. A row replaces any earlier answer to its question."""
        import numpy as np
        from usearch.index import Index

        entries, numbers, first = dict(self.entries), dict(self._numbers), max(self.entries, default=-1) + 1
        new: dict[int, Example] = {}
        for row in rows:
            context = _digest(row.context)
            if (
                number := numbers.setdefault((_folded(row.question), context), first + len(new))
            ) not in entries:
                new[number] = row
            answer = row.answers[0] if row.answers else None
            if number in self.entries and self.entries[number][2] != answer:
                unheard = (
                    other for other in self._rephrasings(number) if entries[other] is self.entries[other]
                )
                entries |= {other: (*entries[other][:2], answer) for other in unheard}
            entries[number] = row.question, context, answer
        if not new:
            return replace(self, entries=entries)
        keys = keys_of(list(new.values())).float().numpy()
        index = Index(ndim=keys.shape[1], metric="cos", dtype="f32") if self.graph is None else self._opened()
        index.add(np.array(list(new)), keys, threads=1)  # More threads would build another graph each time.
        return replace(self, entries=entries, graph=_saved(index))

    def without(self, query: Query) -> Self:
        import numpy as np

        if (number := self.find(query)) is None:
            return self
        index = self._opened()
        index.remove(number)
        index.add(
            number, np.ones(index.ndim, np.float32), threads=1
        )  # It overwrites the key in the freed slot.
        index.remove(number)
        entries = {other: entry for other, entry in self.entries.items() if other != number}
        return replace(self, entries=entries, graph=_saved(index))

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __deepcopy__(self, _: object) -> Self:
        return self  # It never changes, and its open index cannot be copied.

    def _asks_the_same(
        self, question: str, entry: int, embed: Callable[[Sequence[str], str], Tensor]
    ) -> bool:
        """Tell whether a question about an entry's subject also asks for the same thing.

        It does not if it is worded otherwise, and as entries are whose answers are of another kind.
        """
        from torch.nn.functional import normalize

        if self.relation is None or self.encoder is None:
            return True
        asked, own = self._vocabulary.wordings(question, entry)
        peers = list(
            islice((other for other in self._vocabulary.worded(asked) if other != entry), MOST_PEERS)
        )
        if not peers:
            return True
        texts = [
            self.entries[other][2] or "" for other in (entry, *peers, *islice(self.entries, USUAL_ANSWERS))
        ]
        wordings, answers = embed([str(asked), str(own)], self.encoder), embed(texts, self.encoder)
        kinds = normalize(answers[: 1 + len(peers)] - answers[1 + len(peers) :].mean(0))
        return bool(wordings[0] @ wordings[1] + (kinds[1:] @ kinds[0]).mean() > self.relation)

    def _rephrasings(self, entry: int) -> list[int]:
        """Return the entries with this one's context, answer and subject. Only rare words can tell those."""
        if not self.rare_words:
            return []
        question, *rest = self.entries[entry]
        alike = (other for other, (_, *own) in self.entries.items() if own == rest)
        return [other for other in alike if self._vocabulary.overlap(question, other) > SAME_SUBJECT]

    def _opened(self) -> Index:
        from usearch.index import Index

        assert self.graph is not None
        index = Index.restore(self.graph.numpy().data)
        assert index is not None
        return index

    @cached_property
    def _index(self) -> Index:
        return self._opened()

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], int]:
        return {
            (_stored_folded(question), context): number
            for number, (question, context, _) in self.entries.items()
        }

    @cached_property
    def _contexts(self) -> dict[str, set[int]]:
        contexts = defaultdict(set)
        for number, (_, context, _) in self.entries.items():
            contexts[context].add(number)
        return contexts

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary({number: question for number, (question, _, _) in self.entries.items()})


def _saved(index: Index) -> Tensor:
    import torch

    return torch.frombuffer(index.save(), dtype=torch.uint8)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


_stored_folded = lru_cache(2**17)(_folded)
"""`_folded` for stored questions, which each new version goes through again."""


def _digest(context: str) -> str:
    return (folded := _folded(context)) and hashlib.sha256(folded.encode()).hexdigest()[:16]
