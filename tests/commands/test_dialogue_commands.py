"""The dialogue task from its Fisher to a comparison and a sweep, on two nodes."""

import shutil

import pandas as pd
import pytest
from safetensors import safe_open
from transformers import GPT2DoubleHeadsModel

import sim
from tests.support.command import evolvesim, succeeded
from tests.support.dialogues import write_data
from tests.support.pages import cells

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

SHORT = {
    "stream.size": 24,
    "eval.size": 9,
    "update.lr": 0.01,
    "params.ewc.fisher_size": 9,
    "model.max_input_tokens": 64,
}


@pytest.fixture(scope="module")
def command(cluster, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dialogue")
    settings = write_data(folder) | SHORT | {"model.name": models / "gpt2"}

    def run(name, *more):
        shared = [f"{key}={value}" for key, value in settings.items()]
        shutil.rmtree(folder / name, ignore_errors=True)
        return evolvesim(
            name, "--config", "dialogue", "--out", folder / name, *shared, *more, **cluster.variables
        ), folder / name

    return run


@pytest.fixture(scope="module")
def fisher(command):
    result, folder = command("fisher", "cluster.workers=2")
    assert "shared out among 2 ranks" in succeeded(result)
    return sim.load(folder)


def test_the_fisher_is_keyed_by_parameter_and_its_page_agrees_with_it(fisher, models, visit):
    names = dict(GPT2DoubleHeadsModel.from_pretrained(models / "gpt2").named_parameters())
    with safe_open(fisher.file, "numpy") as file:
        label, tensors = file.metadata(), {name: file.get_tensor(name) for name in names}
    assert (label["estimator"], label["samples"]) == ("empirical", "9")
    page = visit(fisher.path / "report.html")
    charts = {name: page.locator(f"#{name} svg").count() for name in ("means", "counts", "settling")}
    assert charts == {"means": 1, "counts": 2, "settling": 1}
    for threshold, quantile, above, *_ in cells(page, "thresholds"):
        assert quantile or above == f"{sum((part > float(threshold)).sum() for part in tensors.values()):,}"
    assert fisher.settling["samples"].tolist() == [1, 2, 4]


def test_a_comparison_in_which_ewc_takes_that_fisher(command, fisher, visit):
    settings = [f"params.ewc.fisher_file={fisher.path}", "params.ewc.coefficient=1e5"]
    result, folder = command("compare", "--strategies", "finetune,l2,ewc,er", "--seeds", 1, *settings)
    assert "choice_acc" in succeeded(result)
    comparison = sim.load(folder)
    table, run = comparison.table.set_index("strategy"), comparison.runs["ewc"][0]
    before = run.summary["initial"]
    assert (table["reply_ppl"] < before["reply_ppl"]).all()
    drift = (table["web_ppl"] / before["web_ppl"] - 1).abs()
    assert drift["ewc"] < drift["finetune"] / 2
    assert table["web_ppl"]["er"] < table["web_ppl"]["finetune"]
    assert run.metrics["episode"].tolist() == [0, 1, 2]
    assert run.updates["steps"].tolist() == [3, 3]
    page = visit(folder / "report.html")
    assert [row[3] for row in cells(page, "results")] == [f"{value:.2f}" for value in table["web_ppl"]]
    assert f"Web-text perplexity (web_ppl) went from {before['web_ppl']:.2f}" in page.inner_text("#decision")
    assert page.locator("#metrics svg").count() == 3


def test_a_fisher_of_other_weights_is_refused_before_any_run(command, fisher):
    result, folder = command("compare", f"params.ewc.fisher_file={fisher.file}", "model.lora.rank=2")
    assert (result.returncode, folder.exists()) == (2, False)
    assert "is the Fisher of this model with other settings" in result.stderr


def test_a_sweep_with_lora_keeps_a_budget_of_web_perplexity(command, tmp_path, visit):
    (tmp_path / "space.yaml").write_text("params.ewc.coefficient: [0, 1.0e+5]")
    settings = ["model.lora.rank=2", "update.lr=0.02", "sweep.asha=false", "sweep.checkpoint_minutes=0"]
    result, folder = command("sweep", "--space", tmp_path / "space.yaml", *settings)
    assert "the budget of 3 percent of web-text perplexity" in succeeded(result)
    sweep, table = sim.load(folder), pd.read_csv(folder / "trials.csv")
    before = sweep.runs["trial-001"].summary["initial"]["web_ppl"]
    assert table["web_ppl_lost"].tolist() == pytest.approx(100 * (table["web_ppl"] / before - 1), abs=1e-5)
    assert table["score"].tolist() == pytest.approx(table["choice_acc"] - table["reply_ppl"], abs=1e-5)
    moved = sweep.test.weight_shift["parameter"]
    assert moved.str.contains("lora_|choice_head").all()
    _, problems = GPT2DoubleHeadsModel.from_pretrained(sweep.test.path / "model", output_loading_info=True)
    assert not any(problems.values())
    assert visit(folder / "report.html").locator("#fronts svg").count() == 2


def test_a_last_step_that_diverges_fails_the_run(command):
    result, folder = command(
        "run", "strategy=finetune", "stream.episodes=1", "stream.size=8", "update.lr=1e20"
    )
    assert (result.returncode, "training diverged" in result.stderr) == (1, True), (
        result.stdout + result.stderr
    )
    assert sim.load(folder).summary["status"] == "failed"
