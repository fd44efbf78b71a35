"""The answering side of a deployment. It holds a version, and nothing that must not be lost."""

from collections.abc import Sequence

from sim.core.samples import Sample, Unfinished, query_key
from sim.runtime.requests import Completion, QueryRequest
from sim.runtime.versions.version import Version
from strategies import Answer, Query


class Replica:
    """It answers with the version that it was last given. Ids, the log and feedback are the deployment's."""

    def __init__(self, version: Version) -> None:
        self.switch_to(version)

    def switch_to(self, version: Version) -> None:
        """Answer with this version from now on."""
        self.version = version
        self.cache: dict[str, Answer] = {}
        """The version's answers so far, by a hash of the query."""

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
        task = self.version.task
        samples = [task.truncate_live(Sample(**request.query.asked, judged=False)) for request in requests]
        answers = self.answer([sample.query for sample in samples])
        return list(map(self._within_limits, requests, samples, [answer for answer, _ in answers]))

    def _within_limits(self, request: QueryRequest, sample: Sample, answer: Answer) -> Completion:
        task, whole = self.version.task, answer.text
        stopped = whole[: min((whole.index(stop) for stop in request.stop if stop in whole), default=None)]
        clipped, tokens = task.language_model.clipped(stopped, request.max_tokens)
        text = stopped[: len(clipped)]  # Decoding may respell it, and a replay needs its exact beginning.
        is_unfinished = isinstance(whole, Unfinished)
        is_whole = not (is_unfinished or whole[len(text) :].strip())
        return Completion(
            query=sample.query,
            version=self.version.number,
            text=text if is_whole else Unfinished(text),
            prompt_tokens=len(task.prompt_for(sample.query)) + answer.added_tokens,
            completion_tokens=tokens,
            is_cut=text != stopped or (stopped == whole and is_unfinished),
            shortened=sample.shortened,
        )
