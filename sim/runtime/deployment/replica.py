"""The answering side of a deployment. It holds a version, and nothing that must not be lost."""

from collections.abc import Sequence
from itertools import accumulate

from sim.core.samples import Sample, Unfinished, query_key
from sim.runtime.requests import Completion, QueryRequest
from sim.runtime.versions.version import Version
from strategies import Answer, Query
from strategies.sampling import Token

MOST_CACHED_TOKENS = 20_000
"""The size at which a server's cache of answers, with their probabilities, is emptied."""


class Replica:
    """It answers with the version that it was last given. Ids, the log and feedback are the deployment's."""

    def __init__(self, version: Version) -> None:
        self.switch_to(version)

    def switch_to(self, version: Version) -> None:
        """Answer with this version from now on."""
        self.version = version
        self.cache: dict[str, Answer] = {}
        """The version's answers so far, by a hash of the query."""
        self._cached_tokens = 0

    def answer(self, queries: Sequence[Query], margins: bool = False) -> list[tuple[Answer, float | None]]:
        """Return each query's answer with the seconds that its batch took, or None if it was cached."""
        keys = list(map(query_key, queries))
        new = {
            key: query
            for key, query in zip(keys, queries, strict=True)
            if key not in self.cache or (margins and self.cache[key].margin is None)
        }
        results = dict(zip(new, self.version.answer(list(new.values()), margins), strict=True))
        self.cache |= {key: answer for key, (answer, _) in results.items()}
        return [results.pop(key, (self.cache[key], None)) for key in keys]

    def complete(self, requests: Sequence[QueryRequest]) -> list[Completion]:
        """Answer clients' queries, cut to fit the model and within each client's limits on the reply."""
        if self._cached_tokens > MOST_CACHED_TOKENS:
            self.cache, self._cached_tokens = {}, 0
        samples = [
            self.version.task.truncate_live(
                Sample(**request.query.asked, judged=False, sampling=request.sampling)
            )
            for request in requests
        ]
        answers = self.answer([sample.query for sample in samples])
        self._cached_tokens += sum(_size(answer) for answer, seconds in answers if seconds is not None)
        return list(map(self._completion, requests, samples, [answer for answer, _ in answers]))

    def within_limits(self, request: QueryRequest, whole: str) -> tuple[str, int, bool]:
        """Return as much of a reply as a client wants, its tokens, and whether `max_tokens` has cut it."""
        stopped = whole[: min((whole.index(stop) for stop in request.stop if stop in whole), default=None)]
        clipped, tokens = self.version.task.language_model.clipped(stopped, request.max_tokens)
        text = stopped[: len(clipped)]  # Decoding may respell it, and a replay needs its exact beginning.
        return text, tokens, text != stopped

    def _completion(self, request: QueryRequest, sample: Sample, answer: Answer) -> Completion:
        whole = answer.text
        text, count, is_clipped = self.within_limits(request, whole)
        is_unfinished = isinstance(whole, Unfinished)
        is_whole = not (is_unfinished or whole[len(text) :].strip())
        return Completion(
            query=sample.query,
            version=self.version.number,
            text=text if is_whole else Unfinished(text),
            prompt_tokens=len(self.version.task.prompt_for(sample.query)) + answer.added_tokens,
            completion_tokens=count,
            is_cut=is_clipped or (text == whole and is_unfinished),
            shortened=sample.shortened,
            tokens=answer.tokens if is_whole else _covering(answer.tokens, text),
            user=request.user,
            alias=request.alias,
        )


def _covering(tokens: Sequence[Token], text: str) -> tuple[Token, ...]:
    """Return the first tokens of a reply, which spell this beginning of it."""
    spelt = accumulate((token.text for token in tokens), initial="")
    return tuple(
        token for token, before in zip(tokens, spelt, strict=False) if len(before.strip()) < len(text.strip())
    )


def _size(answer: Answer) -> int:
    return 1 + sum(1 + len(token.alternatives) for token in answer.tokens)
