"""Models and datasets from a hub that runs on this machine."""

import json
import shutil
import sys

import datasets
import huggingface_hub
import pandas as pd
import pytest
import torch

import sim
from sim.config.data import HubSource
from sim.core.errors import InputError
from sim.data.hub import _commit_of, read_hub_rows
from sim.resolve.load import load_config
from sim.runtime.observer import Silent
from sim.tasks.qa import generated
from sim.workflows.ask import ask_both
from tests.support.cluster import SHORT, TINY
from tests.support.command import call, succeeded
from tests.support.tiny import export, task_of


@pytest.fixture
def push_texts(hub, tmp_path):
    def push(version, *revisions):
        (folder := tmp_path / version / "data").mkdir(parents=True)
        for split in ("train", "validation"):
            table = pd.DataFrame(
                {"text": [f"{version} {split} {n}" for n in range(5)], "subset": list("ababa")}
            )
            table.assign(tokens=[[1, 2]] * 5).to_parquet(folder / f"{split}-00000-of-00001.parquet")
        _commit_of.cache_clear()  # As in a new command.
        return hub.push("lab/texts", folder.parent, *revisions)

    return push


def texts(**source):
    return [row["text"] for _, row in read_hub_rows(HubSource(hub="lab/texts", **source))]


def test_only_the_wanted_split_is_fetched_and_only_once(hub, push_texts):
    push_texts("old")
    source = HubSource(hub="lab/texts", split="validation", subsets=["b"], columns=["text", "subset"])
    wanted = [(f"row {n + 1}", {"text": f"old validation {n}", "subset": "b"}) for n in (1, 3)]
    assert list(read_hub_rows(source)) == wanted
    sent = dict(hub.sent)
    assert sent.pop("validation-00000-of-00001.parquet")
    assert not list(datasets.config.HF_DATASETS_CACHE.rglob("*.arrow"))
    hub.sent.clear()
    _commit_of.cache_clear()
    assert (list(read_hub_rows(source)), hub.sent) == (wanted, {})


def test_first_rows_are_kept_for_when_the_hub_is_out_of_reach(push_texts, monkeypatch):
    push_texts("old")
    assert texts(rows=2) == ["old train 0", "old train 1"]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    _commit_of.cache_clear()
    assert texts(rows=2) == ["old train 0", "old train 1"]
    with pytest.raises(InputError, match="Cannot get the dataset lab/texts"):
        texts(rows=3)


def test_a_dataset_follows_its_branch_and_keeps_to_its_revision(push_texts):
    commit = push_texts("old", "v1")
    assert texts()[0] == "old train 0"
    push_texts("new")
    assert [texts(revision=each)[0][:3] for each in (None, "v1", commit)] == ["new", "old", "old"]
    with pytest.raises(InputError, match="Revision Not Found"):
        texts(revision="v2")


def test_a_hub_that_refuses_is_not_taken_for_one_out_of_reach(hub, push_texts):
    push_texts("old")
    texts()
    hub.token = "another"
    _commit_of.cache_clear()
    with pytest.raises(InputError, match="401"):
        texts()


def test_a_split_can_be_sliced(push_texts):
    push_texts("old")
    assert texts(split="train[1:3]") == ["old train 1", "old train 2"]


@pytest.mark.slow
def test_a_trial_can_still_set_the_hub_up_once_its_module_is_imported():
    """The hub's library reads HF_ENDPOINT as it is imported, and would send the token to the default one."""
    module = "sim.workflows.experiment.on_tune"
    code = f"import sys, {module}; sys.exit('huggingface_hub.constants' in sys.modules)"
    succeeded(call(sys.executable, "-c", code))


def test_a_fetch_that_breaks_off_is_not_kept(push_texts, monkeypatch):
    def breaking(*_, **__):
        def rows():
            yield {"text": "first"}
            raise OSError("the line went down")

        return datasets.IterableDataset.from_generator(rows)

    push_texts("old")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="the line went down"):
        patch.setattr(datasets, "load_dataset", breaking)
        texts()
    assert len(texts()) == 5


@pytest.mark.slow
def test_a_slow_hub_is_waited_for(hub, push_texts, monkeypatch):
    push_texts("old")
    texts()
    commit = push_texts("new")
    hub.delay = 12
    assert _commit_of(HubSource(hub="lab/texts").model_dump_json()) == commit


def test_a_revision_that_reads_as_a_number_is_refused():
    with pytest.raises(InputError, match=r"model\.revision=1\.1 .* Put it in quotes"):
        load_config("small", ["model.revision=1.10"])
    assert load_config("small", ["model.revision='1.10'"]).model.revision == "1.10"


@pytest.fixture
def two_models(models, tmp_path):
    export(
        task_of(models / "t5"),
        tmp_path / "new",
        {"shared.weight": torch.zeros_like(embeddings(task_of(models / "t5")))},
    )
    return shutil.copytree(models / "t5", tmp_path / "old"), tmp_path / "new"


def embeddings(task):
    return task.pretrained.load_model().shared.weight


def test_an_opened_model_keeps_its_commit_though_its_branch_moves(hub, two_models):
    old = hub.push("lab/t5", two_models[0], "v1")
    task = task_of("lab/t5")
    new = hub.push("lab/t5", two_models[1])
    tasks = task, task_of("lab/t5"), task_of("lab/t5", revision="v1")
    assert [(each.revision, bool(embeddings(each).any())) for each in tasks] == [
        (old, True),
        (new, False),
        (old, True),
    ]
    with pytest.raises(InputError, match="v2 is not a valid git identifier"):
        task_of("lab/t5", revision="v2")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_records_its_commits_and_is_asked_about_those(hub, two_models, tmp_path):
    (folder := tmp_path / "questions").mkdir()
    rows = (
        {"question": row.question, "context": row.context, "answer": row.answers[0]}
        for row in generated.records("music")[:60]
    )
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    commits = {
        "lab/t5": hub.push("lab/t5", two_models[0]),
        "lab/questions:train": hub.push("lab/questions", folder),
    }
    settings = [
        *SHORT,
        *TINY,
        "model.name=lab/t5",
        "data.ood=[lab/questions]",
        "cluster.local=true",
        "model.lora.rank=2",
    ]
    run = sim.simulate(settings=settings, out=tmp_path / "run")
    assert run.summary["commits"] == commits
    assert json.loads((run.path / "adapter/adapter_config.json").read_text())["revision"] == commits["lab/t5"]

    row = generated.records("upstream")[0]
    before = ask_both(run, row.question, row.context, Silent())
    hub.push("lab/t5", two_models[1])
    assert ask_both(run, row.question, row.context, Silent()) == before
    with pytest.raises(InputError, match="the model has changed"):
        sim.simulate(out=run.path, resume=True)
    assert sim.simulate(settings={"model.revision": commits["lab/t5"]}, out=run.path, resume=True).completed
