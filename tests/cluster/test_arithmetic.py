"""How a process is set up to compute: its matrix products, allocator, threads and garbage collector."""

import gc
import json
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest.mock import patch

import psutil
import pytest
import torch

from cluster.process import arithmetic
from cluster.process.environment import worker_variables
from cluster.process.importing import without_collection
from tests.support.parity import allowed, distance, expected
from tests.support.ranks import train, weights_of
from tests.support.scenarios import SCENARIOS


@pytest.fixture
def onednn():
    """For products of any size. It yields the calls that reached oneDNN."""
    with (
        patch.object(arithmetic, "LEAST_PRODUCT", 1),
        patch.object(arithmetic, "_onednn_mm", wraps=arithmetic._onednn_mm) as calls,
    ):
        yield calls


@pytest.mark.parametrize("name", ["mir+ip_reg+l2", "ip_reg by sgd", "bart, summed and smoothed", "dialogue"])
def test_onednn_trains_as_the_reference_does(one_rank, models, onednn, name):
    with arithmetic.using_backend("onednn"):
        trainer = train(SCENARIOS[name], SCENARIOS[name].task(models))
    assert onednn.called
    assert distance(weights_of(trainer), expected(models, name)) <= allowed(models, name)


def test_onednn_takes_any_strides_and_can_be_left(onednn):
    torch.manual_seed(0)
    square, bias = torch.randn(9, 9), torch.randn(9)
    views = [square, square.T, torch.randn(9, 18)[:, ::2], bias.expand(9, 9), torch.ones(()).expand(9, 9)]
    with arithmetic.using_backend("onednn"):
        for left, right in product(views, views):
            exact = left.double() @ right.double()
            torch.testing.assert_close(left @ right, exact.float())
            torch.testing.assert_close(torch.addmm(bias, left, right), (bias + exact).float())
    assert onednn.call_count == 2 * len(views) ** 2
    onednn.reset_mock()
    square @ square
    assert not onednn.called


def test_onednn_is_for_the_calling_thread_alone(onednn):
    square = torch.ones(9, 9)
    with ThreadPoolExecutor(1) as other, arithmetic.using_backend("onednn"):
        assert other.submit(torch.mm, square, square).result().equal(9 * square)
        assert other.submit(torch.addmm, square, square, square).result().equal(10 * square)
        assert not onednn.called
        square @ square
        assert onednn.call_count == 1


def test_onednn_lasts_until_its_outermost_block_ends_however_that_ends(onednn):
    square = torch.ones(9, 9)
    with pytest.raises(KeyError), arithmetic.using_backend("onednn"):
        with arithmetic.using_backend("onednn"):
            square @ square
        square @ square
        raise KeyError
    square @ square
    assert onednn.call_count == 2


@pytest.mark.parametrize(("rate", "chosen"), [(300.0, "onednn"), (110.0, "torch")])
def test_the_back_end_is_measured_once(tmp_path, monkeypatch, rate, chosen):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with patch.object(arithmetic, "product_rates", return_value={"torch": 100.0, "onednn": rate}) as measure:
        assert [arithmetic.chosen_backend("auto", on_gpu=False) for _ in range(2)] == [chosen] * 2
        assert arithmetic.chosen_backend("torch", on_gpu=False) == "torch"
    assert measure.call_count == 1
    assert arithmetic.cpu_name() in next(iter(json.loads((tmp_path / "evolvesim/matmul.json").read_text())))


@pytest.mark.parametrize("in_the_way", ["evolvesim", "evolvesim/matmul.json"])
def test_the_back_end_is_measured_if_its_cache_is_unusable(tmp_path, monkeypatch, in_the_way):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / in_the_way).parent.mkdir(exist_ok=True)
    (tmp_path / in_the_way).touch()
    with patch.object(arithmetic, "product_rates", return_value={"torch": 100.0, "onednn": 300.0}):
        assert arithmetic.chosen_backend("auto", on_gpu=False) == "onednn"


@pytest.mark.parametrize(
    ("name", "features", "is_fast"),
    [
        ("Intel Xeon", ["avx512_bf16"], False),
        ("Intel Xeon", ["avx512_bf16", "amx_bf16"], True),
        ("AMD EPYC", ["avx512_bf16"], True),
        ("AMD EPYC", ["avx2"], False),
    ],
)
def test_an_intel_cpu_needs_amx_for_bf16(name, features, is_fast):
    with patch("torch.cpu.get_capabilities", return_value={"cpu_name": name} | dict.fromkeys(features, True)):
        assert arithmetic.has_fast_bf16.__wrapped__("cpu") == is_fast


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_is_kept_during_a_local_run_and_returned_after_it():
    size = 2**28

    def resident_after_freeing():
        torch.ones(size, dtype=torch.uint8)
        return psutil.Process().memory_info().rss

    with arithmetic.restoring_threads():
        arithmetic.prepare_process(threads=1)
        during = resident_after_freeing()
    assert resident_after_freeing() < during - size / 2


@pytest.mark.parametrize(
    ("users", "spins"), [({}, "10000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_threads_spin_briefly_unless_the_user_says_otherwise(users, spins):
    with patch.dict(os.environ, users, clear=True):
        variables = worker_variables()
    assert variables.get("GOMP_SPINCOUNT") == spins and users.items() <= variables.items()


def test_the_collector_is_paused_until_the_outermost_block_ends_however_that_ends():
    with pytest.raises(KeyError), without_collection():
        with without_collection():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()
