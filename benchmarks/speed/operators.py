"""A profile of torch's operators. torch's own profiler takes minutes to add up an episode's events."""

import time
from collections import Counter
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

KINDS = {
    "matrix products": ("mm", "addmm"),
    "attention": ("scaled_dot_product", "bmm", "baddbmm", "softmax"),
    "copies and casts": (
        "copy",
        "clone",
        "cat",
        "stack",
        "index",
        "fill",
        "zero",
        "embedding",
        "full",
        "flip",
    ),
    "the optimiser": ("fused_adamw",),
}


class OperatorTimes(TorchDispatchMode):
    """The seconds in each operator that this thread runs in the block."""

    def __init__(self):
        super().__init__()
        self.seconds, self.calls = Counter(), 0

    def __torch_dispatch__(self, operator, _, arguments=(), named=None):
        started = time.perf_counter()
        result = operator(*arguments, **named or {})
        self.seconds[operator.overloadpacket.__name__] += time.perf_counter() - started
        self.calls += 1
        return result

    def by_kind(self):
        kinds = Counter()
        for name, seconds in self.seconds.items():
            bare = name.removeprefix("_to").lstrip("_")
            matching = (kind for kind, prefixes in KINDS.items() if bare.startswith(prefixes))
            kinds[next(matching, "other operators")] += seconds
        return kinds


def own_seconds_a_call(calls=5000):
    one = torch.ones(1)
    with OperatorTimes() as times:
        started = time.perf_counter()
        for _ in range(calls):
            one.neg()
        return (time.perf_counter() - started - times.seconds.total()) / calls


def shares(work):
    """Yield the shares of `work`'s time, without the profile's own."""
    with OperatorTimes() as times:
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
    seconds -= times.calls * own_seconds_a_call()
    for kind, spent in times.by_kind().most_common():
        yield f"percent in {kind}", 100 * spent / seconds
    yield "percent in Python", 100 * (1 - times.seconds.total() / seconds)


def profile_episodes(start_ours, settings):
    """Profile a second round."""
    with start_ours() as ours:
        first, second = ours.stream(2)
        ours.start(settings)
        ours.play(first)
        yield from shares(partial(ours.play, second))


def profile_updates(start_ours, strategy, errors, replayed, epochs, updates):
    """Profile a second round of the updates that are compared with Avalanche's."""
    with start_ours() as ours:
        batches = ours.mistakes(2 * updates, errors)
        ours.start_like_avalanche(strategy, errors, replayed, epochs)
        list(map(ours.learn, batches[:updates]))
        yield from shares(lambda: list(map(ours.learn, batches[updates:])))
