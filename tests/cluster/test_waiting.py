"""How long a command waits for an autoscaler's nodes, on a clock of the test's own."""

from types import SimpleNamespace
from unittest.mock import patch

import pytest

from cluster.on_ray.autoscaler import wait_for


@pytest.mark.parametrize(
    ("arrivals", "is_adding", "came", "ended"),
    [([300, 330], True, 2, 330), ([300, 1e9], True, 1, 420), ([1e9], True, 0, 1800), ([300], False, 0, 20)],
)
def test_the_wait_ends(arrivals, is_adding, came, ended):
    clock = SimpleNamespace(now=0)

    def wait(waiting, num_returns, timeout):
        clock.now += timeout
        return [due for due in waiting if due <= clock.now], [due for due in waiting if due > clock.now]

    with patch.multiple(
        "cluster.on_ray.autoscaler",
        time=SimpleNamespace(monotonic=lambda: clock.now),
        ray=SimpleNamespace(wait=wait),
        is_adding_nodes=lambda: is_adding,
    ):
        assert (
            wait_for([SimpleNamespace(ready=lambda moment=moment: moment) for moment in arrivals], 20) == came
        )
    assert clock.now == ended
