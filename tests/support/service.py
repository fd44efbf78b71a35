"""A server's service in this process, without HTTP."""

import time
from contextlib import contextmanager

from sim.resolve.resolved import ResolvedConfig
from sim.runtime.actors import LocalActors
from sim.runtime.observer import Observer
from sim.runtime.requests import (
    FeedbackRequest,
    Progress,
    QueryRequest,
    RestoreRequest,
    ReviewRequest,
    SearchRequest,
    StatusRequest,
)
from sim.workflows.serve.assets import server_assets
from sim.workflows.serve.service import Service
from sim.workflows.serve.settings import keeps_inputs, new_config, resumed_config
from strategies import Feedback, Query


class Caller:
    def __init__(self, service):
        self.service = service

    def send(self, *requests):
        results = self.service.handle(dict(enumerate(requests)))
        while sum(not isinstance(result, Progress) for result in results.values()) < len(requests):
            results |= self.service.handle({})
        return [results[place] for place in range(len(requests))]

    def search(self, **wanted):
        return self.send(SearchRequest(**wanted))[0]

    def states(self):
        """Each piece's reply, right answer, state and version, the oldest first."""
        pieces = reversed(self.search(limit=1000))
        return [(one.id, one.answers and one.answers[0], one.state, one.version) for one in pieces]

    def ask(self, question, context="", **limits):
        return self.send(QueryRequest(Query(question, context), **limits))[0]

    def feedback(self, reply, correct=None, answer=None, **admin):
        feedback = Feedback(reply.id, None if answer is None else (answer,), correct)
        return self.send(FeedbackRequest(feedback, **admin))[0]

    def review(self, reply, approves):
        return self.send(ReviewRequest(reply.id, approves))[0]

    def restore(self, number):
        return self.send(RestoreRequest(number))[0]

    def status(self):
        return self.send(StatusRequest())[0]

    def wait_for_ranks(self):
        while not self.service.training.is_idle():
            time.sleep(0.005)

    def settle(self):
        """End episodes until no update is under way, and return the live version."""
        while True:
            self.wait_for_ranks()
            self.service.end_episode_if_due()
            if not self.status().is_updating:
                return self.service.live


@contextmanager
def service(directory, run=None, settings=None, config=None):
    """Yield a caller of a new or resumed service. It has no default gate, and saves nothing as it stops."""
    if (directory / "server.json").exists():
        checked = resumed_config(directory, None, settings or {})
    else:
        checked, _ = new_config(run, config, {"serve.wait_seconds": 0} | (settings or {}))
        directory.mkdir()
    resolved = ResolvedConfig(checked, is_serving=True)
    assets = server_assets(checked, None if keeps_inputs(directory) else resolved.read_corpus(), directory)
    assets.add_run(resolved)
    with LocalActors(1, False) as actors:
        own = Service(resolved, assets, actors, directory, Observer())
        try:
            yield Caller(own)
        finally:
            own.close(actors.interrupt)
