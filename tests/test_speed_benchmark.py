"""The speed benchmark compares like with like."""

from functools import partial

import pytest

from benchmarks.speed.episodes import against_plain
from benchmarks.speed.ours import on_actors
from benchmarks.speed.workloads import Workload
from tests.support.cluster import TINY


@pytest.mark.slow
def test_the_plain_loop_moves_the_weights_as_far_as_we_do(models, tmp_path):
    settings = dict(setting.split("=") for setting in TINY) | {"model.name": str(models / "t5")}
    settings |= {"stream.size": 8, "update.epochs": 2, "update.lr": 0.01}
    workload = partial(Workload, "seq2seq", "demo", settings, first=1, round_size=1, serve_size=8)
    figures = dict(against_plain(partial(on_actors, workload, tmp_path, is_local=True), rounds=1))
    assert figures["weight shift, in percent of the plain loop's"] == pytest.approx(100, abs=1)
    assert figures["percent of answers that are the plain loop's"] == 100
