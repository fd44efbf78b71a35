"""What `memory` costs as it grows, against a scan of all keys.

    python -m benchmarks.methods.memory_scale [ENTRIES]

The keys are random points around 1,000 centres, so that no encoder's time is in the figures.
"""

import sys
import time

import torch
from torch.nn.functional import normalize

from cluster.rank import save_responder
from strategies import Example
from strategies.lookup import Lookup

SIZE, QUERIES, EPISODE = 384, 200, 40


def near(points, distance):
    return normalize(points + distance * normalize(torch.randn_like(points)))


def grown(lookup, keys):
    rows = [Example((), (), ("a",), question=f"q {len(lookup.entries) + n}") for n in range(len(keys))]
    return lookup.with_answers(rows, lambda _: keys, models=None)


def released(lookup, keys):
    """Add an episode's corrections, and open the result as the server does."""
    kind, saved = save_responder(grown(lookup, keys))
    served = kind.from_state(saved.attributes(saved.tree))
    served.ranked("", keys[0], context="")
    served.find(Example((), (), ()))
    return served


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def measure(lookup, keys):
    stored = keys[: len(lookup.entries)]
    served, release = timed(lambda: released(lookup, near(stored[:EPISODE], 2)))
    asked = near(stored[torch.randint(len(stored), (QUERIES,))], 0.6)
    found, indexed = timed(lambda: [served.ranked("", key, context="")[0][1] for key in asked])
    exact, scanned = timed(lambda: [int((stored @ key).argmax()) for key in asked])
    agreement = sum(map(int.__eq__, found, exact)) / QUERIES
    print(
        f"{len(stored):>9,} entries: {1000 * indexed / QUERIES:.2f} ms a query, "
        f"{scanned / indexed:.1f} times as fast as a scan, with its result in {agreement:.1%}; "
        f"a new version in {release:.2f} s",
        flush=True,
    )


def main(most):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    keys = near(normalize(torch.randn(1000, SIZE))[torch.randint(1000, (most,))], 1)
    lookup = Lookup("none", 0.0, None, 0.5, {})
    for count in (most // 100, most // 10, most):
        lookup = grown(lookup, keys[len(lookup.entries) : count])
        measure(lookup, keys)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
