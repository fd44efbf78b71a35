"""A classifier as a user runs it: pretrained on two ranks, and with its report in a browser."""

import pandas as pd
import pytest
import yaml
from transformers import pipeline

import sim
from tests.support.command import evolvesim, succeeded
from tests.support.tickets import KNOWN, write_scenario

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=document.title='ran'>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classify")
    (folder / "config.yaml").write_text(yaml.safe_dump(write_scenario(folder) | {"cluster": {}}))
    (folder / "post.csv").write_text((folder / "post.csv").read_text().replace("NA", HOSTILE))
    return folder


def command(folder, name, *words):
    cache = str(folder / "cache")
    return succeeded(evolvesim(name, "--config", "config.yaml", *words, cwd=folder, XDG_CACHE_HOME=cache))


def test_two_ranks_at_stage_3_learn_what_one_does_from_a_pretrained_model(folder):
    command(folder, "pretrain", "--out", "f0")
    assert sorted(pipeline("text-classification", str(folder / "f0/model")).model.config.label2id) == sorted(
        KNOWN
    )
    words = [
        "model.name=f0",
        "strategy=mir+ewc",
        "update.optimizer=sgd",
        "update.lr=0.05",
        "update.head_lr=0.5",
    ]
    command(folder, "run", *words, "cluster.workers=2", "cluster.zero_stage=3", "--out", "two")
    command(folder, "run", *words, "cluster.local=true", "--out", "one")
    two, one = sim.load(folder / "two"), sim.load(folder / "one")
    assert (two.summary["world_size"], two.summary["zero_stage"]) == (2, 3) and two.summary["final"][
        "okg"
    ] > 0
    pd.testing.assert_frame_equal(two.queries, one.queries)
    pd.testing.assert_frame_equal(two.weight_shift, one.weight_shift, atol=1e-4)


def test_the_report_draws_each_source_and_lists_the_labels_as_text(folder, visit):
    command(folder, "compare", "--strategies", "frozen,finetune", "--seeds", "2", "--out", "compared")
    page = visit(folder / "compared/report.html")
    sources = [
        caption.partition(" (")[0] for caption in page.locator("#sources figcaption").all_inner_texts()
    ]
    assert sorted(sources) == ["known", "other", "post", "repairs"]
    runs = sim.load(folder / "compared").runs["finetune"]
    lost = pd.concat(run.labels for run in runs).groupby("label")["lost"].sum()
    first = page.locator("#labels details[open] h3:has-text('Suffered most') + div tbody th").first
    assert lost[first.inner_text()] == lost.max() > 0
    assert HOSTILE in page.text_content("#labels") and page.title() != "ran"


def test_a_sweep_trains_its_first_version_once(folder):
    (folder / "space.yaml").write_text("update.head_lr: {grid_search: [1.0e-6, 0.1]}")
    command(folder, "sweep", "--space", "space.yaml", "update.lr=1e-3", "sweep.budget=50", "--out", "swept")
    sweep = sim.load(folder / "swept")
    assert sweep.test.config["update"]["head_lr"] == 0.1
    assert len([path for path in (folder / "cache/evolvesim").glob("classifier-*") if path.is_dir()]) == 1
