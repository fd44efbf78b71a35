"""A model with no weights, as one behind an endpoint is, and a task that opens it."""

from sim.models.base import Generation, LanguageModel
from sim.tasks.generate.task import Generate


class FirstWord(LanguageModel):
    """Reply with the first word of the last turn."""

    def generate(self, module, requests, stream=False, lockstep=False):
        for index, request in enumerate(requests):
            yield Generation(index, request.prompt.messages[-1]["content"].split()[0], "stop")


class Remote(Generate):
    def open_model(self):
        return FirstWord(self.config.model, revision="1")
