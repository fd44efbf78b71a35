"""Which versions stay on disk."""

from itertools import pairwise

import pytest

from sim.config.schema import ServeConfig
from sim.runtime.deployment.coordinator import ancestors
from sim.workflows.serve.retention import WEEK, versions_to_keep


def thinned(times, branches, live, count, restored=None):
    kept = versions_to_keep(times, list(ancestors(live, branches)), restored, count, now=max(times.values()))
    return {number: time for number, time in times.items() if number in kept}


@pytest.mark.parametrize("seconds", [120, 3600])
def test_any_mistake_of_the_last_week_has_a_version_from_shortly_before_it(seconds):
    count, times = ServeConfig().keep_versions, {}
    for number in range(8 * 86_400 // seconds):
        times = thinned(times | {number: number * seconds}, {}, number, count)
    assert len(times) == count + 1 and 0 in times
    now = max(times.values())
    for before, after in pairwise(sorted(times.values())):
        # The worst case is a mistake in the later of two kept versions. All between them is then lost too.
        if (age := now - after) < WEEK:
            assert after - seconds - before <= age / 2


def test_a_burst_of_releases_spares_the_version_before_it():
    times = {0: 0, 1: 1000, 2: 80_000}
    for number in range(3, 60):
        times = thinned(times | {number: 86_400 + 10 * number}, {}, number, count=8)
    assert {2, 58, 59} <= set(times)


def test_rejected_versions_go_first_and_the_restored_one_stays():
    times, branches = {number: 10 * number for number in range(6)}, {6: 2}
    for number in range(6, 40):
        times = thinned(times | {number: 10 * number}, branches, number, count=5, restored=2)
        assert {0, 2, number} <= set(times) and len(times) == 6
        if number == 7:
            assert set(times) == {0, 1, 2, 5, 6, 7}
    assert not {3, 4, 5} & set(times)
