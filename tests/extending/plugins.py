"""Strategies and a stream that use what the built-in ones do not."""

from dataclasses import replace
from pathlib import Path

import sim
import strategies
from sim.streams.sampled import Sampled
from sim.tasks.qa.task import QA
from strategies import Answer, Responder, Strategy


class Reset(Strategy):
    """It goes back to f_0 after each update, and records what it sees on the way."""

    def start(self):
        self.first, self.before, self.calls = (
            self.learner.weights(),
            self.learner.losses(self.upstream[:2]),
            0,
        )

    def before_update(self, episode):
        self.calls += 1

    def select(self, episode, rows):
        return [] if episode.number == 2 else rows

    def after_update(self, episode):
        learner, trained = self.learner, self.learner.weights()
        with learner.using(self.first):
            learner.record("gap_to_first", abs(sum(learner.losses(self.upstream[:2])) - sum(self.before)))
        learner.record("gap_now", abs(sum(learner.losses(self.upstream[:2])) - sum(self.before)))
        learner.record("disturbed", (learner.weights() - trained).norm())
        learner.record("calls", self.calls)
        learner.set_weights(self.first)


class Suffix(Responder):
    def __init__(self, text):
        self.text = text

    def respond(self, queries, model):
        return [Answer(answer.text + self.text) for answer in model.answer(queries)]


class A(Strategy):
    trains_weights = False

    def policy(self):
        return Suffix(f" {self.name}")


class B(A):
    pass


class Silencer(Responder):
    def respond(self, queries, model):
        with model.module.lm_head.register_forward_hook(lambda *given: 0 * given[2]):
            return model.answer(queries)


class Inside(A):
    def policy(self):
        return Silencer()


class Impatient(A):
    def after_update(self, episode):
        self.learner.weights()


class Stopping(Strategy):
    """It fails in episode 4 while the file `obstacle` exists."""

    class Options(strategies.Options):
        obstacle: str

    def after_update(self, episode):
        if episode.number >= 4 and Path(self.options.obstacle).exists():
            raise RuntimeError("stopped")


class Pausing(Strategy):
    def before_update(self, episode):
        breakpoint()


class Changing(Sampled):
    """From episode 3 on, every answer is `tea`. Users give only thumbs."""

    def truth(self, sample, episode):
        return replace(sample, answers=("tea",)) if episode >= 3 else sample

    def feedback(self, id, outcome, rng):
        return sim.Feedback(id, correct=outcome.correct)


class Reversing(Sampled):
    """It shuffles its pool in place, and its `truth` gives another answer if it is applied twice."""

    def draw(self):
        self.rng.shuffle(self.pool.upstream)
        return super().draw()

    def truth(self, sample, episode):
        return replace(sample, answers=tuple(SWAPPED.get(text, "tea") for text in sample.answers))


SWAPPED = {"tea": "milk"}


class Lenient(sim.Scorer):
    class Options(strategies.Options):
        everything: bool = False

    def score(self, prediction, answers):
        return self.options.everything or prediction in answers


class Plain(QA):
    """It abstains, and has only the default metrics."""

    metrics, scorer = sim.Task.metrics, Lenient


class FirstQueries(sim.Metric):
    def select(self, traffic, size, rng):
        return [outcome.sample for outcomes in traffic.episodes[:1] for outcome in outcomes]

    def compute(self, evaluation):
        return len(evaluation.sets["first_queries"])
