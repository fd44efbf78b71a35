"""How much right feedback the demo's server learns, when some of the feedback is wrong.

    evolvesim run --out runs/demo
    python -m benchmarks.server.wrong_feedback runs/demo --wrong 0.05 0.1 --seeds 0 1 [key=value ...]

Every reply gets an answer as its feedback. A wrong one is the answer to a random other query of the stream.
The server has its default gate, and runs in this process without HTTP, so that a seed repeats.
"""

import argparse
import time
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from sim.core.samples import Sample
from sim.data.logs.events import events_in, segments_of
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.actors import LocalActors
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Silent
from sim.runtime.requests import FeedbackRequest, QueryRequest, StatusRequest
from sim.workflows.serve.service import Service
from sim.workflows.serve.settings import new_config, with_default_gate
from strategies import Answer, Feedback


@dataclass(frozen=True)
class Correction:
    """Feedback that reported an error."""

    id: int
    sample: Sample
    is_right: bool


def send(service, requests):
    """Carry out requests as one batch, and return their results."""
    results = service.handle(dict(enumerate(requests)))
    while len(results) < len(requests):
        results |= service.handle({})
    return [results[place] for place in range(len(requests))]


def wait_for_updates(service):
    while True:
        while not service.training.is_idle():
            time.sleep(0.005)
        service.end_episode_if_due()
        if not send(service, [StatusRequest()])[0].is_updating:
            return


def give_feedback(service, episodes, wrong, abstention, rng):
    """Ask each episode's queries, send feedback on all, and yield that which reported an error."""
    samples = list(chain(*episodes))
    for episode in episodes:
        replies = send(service, [QueryRequest(sample.query) for sample in episode])
        given = [
            rng.choice(samples).answers if rng.random() < wrong else sample.answers for sample in episode
        ]
        requests = [
            FeedbackRequest(Feedback(reply.id, (answers[0] if answers else abstention,)))
            for reply, answers in zip(replies, given, strict=True)
        ]
        for reply, sample, answers, receipt in zip(
            replies, episode, given, send(service, requests), strict=True
        ):
            if not receipt.correct:
                yield Correction(reply.id, sample, is_right=answers == sample.answers)
        wait_for_updates(service)


def percent_right(service, judge, samples):
    replies = send(service, [QueryRequest(sample.query) for sample in samples])
    outcomes = judge.outcomes(samples, [Answer(reply.text) for reply in replies])
    right = [bool(outcome.correct) for outcome in outcomes]
    return round(100 * sum(right) / len(right), 1)


def learned_ids(folder):
    """Return the ids of the replies whose feedback went into a released version."""
    events = chain.from_iterable(map(events_in, segments_of(folder)))
    return {id for event in events if event["event"] == "release" for id in event["learned"]}


def measure(run, wrong, seed, episodes, settings, folder):
    """Serve one stream, and return its figures."""
    # The run's own stream had seed 0.
    fixed = [
        f"seed={100 + seed}",
        f"stream.episodes={episodes}",
        "serve.wait_seconds=0",
        "cluster.local=true",
    ]
    config, needs_gate = new_config(
        run, None if run else "demo", [*fixed, "serve.keep_versions=2", *settings]
    )
    resolved = ResolvedConfig(config)
    assets, components = RunAssets(resolved, resolved.read_corpus()), resolved.components
    judge, tests = assets.task.judge, assets.pools.held_out
    stream = components.stream(components.stream_options, config, assets.pools.stream.copy(), judge)
    config = with_default_gate(config, assets.gate_samples) if needs_gate else config
    with LocalActors(1, False) as actors:
        service = Service(ResolvedConfig(config, is_serving=True), assets, actors, folder, Silent())
        corrections = list(
            give_feedback(service, stream.episodes, wrong, config.model.abstention, Random(seed))
        )
        right = [correction for correction in corrections if correction.is_right]
        learned, activity = learned_ids(folder), send(service, [StatusRequest()])[0].activity
        wrong_ids = {correction.id for correction in corrections if not correction.is_right}
        figures = {
            "released": activity.released,
            "refused": activity.refused,
            "right corrections": len(right),
            "% in a release": round(
                100 * sum(correction.id in learned for correction in right) / len(right), 1
            ),
            "% answered right": percent_right(service, judge, [correction.sample for correction in right]),
            "wrong corrections": len(wrong_ids),
            "of those in a release": len(wrong_ids & learned),
            **{name: percent_right(service, judge, tests[name][:200]) for name in ("ukr", "ekg", "okg")},
        }
        service.training.stop(actors.interrupt)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="a finished run of the demo, or `demo` to start from its f_0")
    parser.add_argument("settings", nargs="*", help="key=value")
    parser.add_argument("--wrong", type=float, nargs="+", default=[0.05, 0.1])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--episodes", type=int, default=46)
    arguments = parser.parse_intermixed_args()
    run = None if arguments.run == "demo" else Path(arguments.run).absolute()
    for wrong, seed in product(arguments.wrong, arguments.seeds):
        with TemporaryDirectory() as folder:
            figures = measure(run, wrong, seed, arguments.episodes, arguments.settings, Path(folder))
        print(
            f"wrong={wrong} seed={seed}:",
            ", ".join(f"{name} {value}" for name, value in figures.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
