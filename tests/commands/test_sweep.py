"""`evolvesim sweep`, on two nodes."""

import json
import os
import re
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pandas as pd
import pytest
from pyarrow import fs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import sim
from sim.resolve.load import load_config
from sim.results.storage.sweep_state import SweepState
from tests.support.bucket import seaweed_bucket
from tests.support.cluster import SHORT, TINY, submit
from tests.support.command import BIN, ROOT, SECONDS, call, evolvesim, succeeded, wait_until
from tests.support.pages import MARKUP, cells

GATED = ROOT / "tests/support/plugins/gated.py"
DIVERGING = 1e30
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def resumed(cluster, models, tmp_path_factory):
    """A grid of 2 × 2 trials, interrupted while one of them waits in its third episode, and resumed."""
    folder, variables = tmp_path_factory.mktemp("sweep"), cluster[1]
    out, gate, space = folder / "out", folder / "gate", folder / "space.yaml"
    gate.touch()
    model = models / "t5"
    space.write_text(
        f"strategy: er+ewc+{GATED}:Gated\nparams.gated.gate: {gate}\n"
        f"update.lr: {{grid_search: [0.01, {DIVERGING}]}}\nparams.gated.waits: [false, true]"
    )
    settings = [*SHORT, *TINY, f"model.name={model}", "stream.episodes=4", "eval.every=1"]
    settings += ["params.ewc.fisher_size=4", "sweep.asha=false", "sweep.checkpoint_minutes=0"]

    def only_one_is_left():
        if not (out / "sweep.json").exists():
            return False
        state = SweepState.read(out)
        return state.ended == 3 and any(not t.is_over and len(t.reports) == 2 for t in state.trials)

    with subprocess.Popen(
        [BIN / "evolvesim", "sweep", "--space", space, "--out", out, *settings],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or only_one_is_left())
            jobs = variables | {"RAY_ADDRESS": cluster[2]}
            tasks = call(BIN / "ray", "list", "tasks", "--format=json", "--filter=state=RUNNING", **jobs)
            process.send_signal(signal.SIGINT)
            first = process.communicate(timeout=SECONDS)[0]
        finally:
            process.kill()
    assert process.returncode == 130, first
    before = shutil.copytree(out, folder / "before")
    gate.unlink()
    second = succeeded(evolvesim("sweep", "--out", out, "--resume", **variables))
    return SimpleNamespace(
        sweep=sim.load(out),
        before=sim.load(before),
        output=first + second,
        tasks=json.loads(succeeded(tasks)),
        updates=(folder / "updates").read_text().splitlines(),
    )


def survivors_of(sweep):
    """The trial that was interrupted, and its twin that was not."""
    table = sweep.table.query("status == 'completed'").set_index("params.gated.waits")
    return sweep.runs[table["trial"][True]], sweep.runs[table["trial"][False]]


def test_trials_land_on_both_nodes_and_the_dashboard_names_their_work(resumed):
    assert len({node for run in resumed.before.runs.values() for node in run.summary["nodes"]}) == 2
    waiting = survivors_of(resumed.sweep)[0].path.name
    assert {f"{waiting}:poll", f"{waiting}:update"} <= {task["name"] for task in resumed.tasks}


def test_on_a_running_cluster_it_says_that_it_joins(resumed):
    assert "Joining the Ray cluster" in resumed.output
    assert "Starting Ray" not in resumed.output


def test_a_diverging_trial_is_recorded_and_the_sweep_goes_on(resumed):
    table = pd.read_csv(resumed.sweep.path / "trials.csv")
    failed = table["update.lr"] == DIVERGING
    assert table["status"].tolist() == ["failed" if fails else "completed" for fails in failed]
    assert failed.sum() == table["error"].str.contains("training diverged", na=False).sum() == 2
    assert "Traceback" not in resumed.output


def test_a_resumed_trial_goes_on_from_its_checkpoint_and_equals_an_unbroken_one(resumed):
    interrupted, unbroken = survivors_of(resumed.sweep)
    for name in ("queries.jsonl", "metrics.csv", "weight_shift.jsonl"):
        assert (interrupted.path / name).read_bytes() == (unbroken.path / name).read_bytes()
    assert interrupted.weight_shift["shift_norm"].sum() > 0
    # The last four are those of the test run.
    trials = sorted(line for line in resumed.updates[:-4] if line.startswith("0.01 "))
    assert trials == [f"0.01 {waits} {episode}" for waits in (False, True) for episode in (1, 2, 3, 4)]


def test_only_an_unfinished_trial_has_a_checkpoint(resumed):
    before, after = (
        {file.parents[1].name for file in sweep.path.glob("trials/*/checkpoints/*.safetensors")}
        for sweep in (resumed.before, resumed.sweep)
    )
    assert (before, after) == ({survivors_of(resumed.sweep)[0].path.name}, set())


def test_only_the_chosen_config_meets_the_test_sets(resumed):
    sweep = resumed.sweep
    assert resumed.before.test is None
    tested = set(sweep.test.held_out["context"]) | set(sweep.test.queries["context"])
    for run in survivors_of(sweep):
        assert tested.isdisjoint([*run.held_out["context"], *run.queries["context"]])
    assert sweep.best.read_text().startswith(f"# {sweep.conclusion}\n")
    ran = {
        name: value
        for name, value in sweep.test.config.items()
        if name not in ("compare", "pretrain", "sweep")
    }
    matmul = {"cluster.matmul": sweep.test.summary["matmul"]}
    assert load_config(sweep.best, matmul).model_dump(mode="json", include=set(ran)) == ran
    assert (ran["update"]["lr"], ran["eval"]["pool"]) == (0.01, "test")


def test_tensorboard_has_each_trials_curves_and_values(resumed):
    run = survivors_of(resumed.sweep)[0]
    events = EventAccumulator(str(resumed.sweep.path / "tensorboard" / run.path.name)).Reload()
    curve = events.Scalars("ukr")
    assert [point.step for point in curve] == [0, 1, 2, 3, 4]
    assert [point.value for point in curve] == pytest.approx(run.metrics["ukr"].tolist())
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(content).hparams["update.lr"].number_value == 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--space", "er"], "Add --resume"),
        (["--resume", "--space", "er"], "the space has changed"),
        (["--resume", "seed=5"], "seed was 0, and is now 5"),
    ],
)
def test_a_sweep_is_neither_overwritten_nor_mixed_with_another(resumed, arguments, message):
    state = (resumed.sweep.path / "sweep.json").read_bytes()
    result = evolvesim("sweep", "--out", resumed.sweep.path, *arguments)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert (resumed.sweep.path / "sweep.json").read_bytes() == state


def test_the_report_follows_the_trials_and_sorts_its_table(resumed, visit):
    assert "1 to come" in visit(resumed.before.path / "report.html").inner_text("body")
    page = visit(resumed.sweep.path / "report.html")
    assert resumed.sweep.conclusion in page.inner_text(".cards")
    charts = {name: page.locator(f"#{name} svg").count() for name in ("fronts", "coordinates", "effects")}
    assert charts == {"fronts": 2, "coordinates": 1, "effects": 4}
    rates = []
    for _ in range(2):
        page.get_by_role("button", name="update.lr").click()
        rates.append([float(row[5]) for row in cells(page, "trials")])
    assert rates == [[0.01, 0.01, DIVERGING, DIVERGING], [DIVERGING, DIVERGING, 0.01, 0.01]]


def test_users_text_stays_text_in_the_report(resumed, visit, tmp_path):
    copy = shutil.copytree(resumed.sweep.path, tmp_path / "copy")
    state = SweepState.read(copy)
    state.space.dimensions["params.gated.waits"].values = [MARKUP, '"><img>']
    for trial in state.trials:
        trial.settings["params.gated.waits"], trial.error = MARKUP, MARKUP
    state.write(copy)
    succeeded(evolvesim("report", copy))
    page = visit(copy / "report.html")
    assert {row[4] for row in cells(page, "trials")} == {MARKUP}
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


@pytest.fixture(scope="module")
def job(cluster, models, tmp_path_factory):
    """Three trials of two ranks, as a job that writes to a bucket. Only the first ever abstains."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "space.yaml").write_text("model.abstention: {grid_search: [cats, tea, unanswerable]}")
    settings = [*SHORT, *TINY, f"model.name={models / 't5'}", "cluster.workers=2", "update.lr=1e-6"]
    settings += ["strategy=er+ip_reg+ewc", "params.ewc.fisher_size=4", "eval.every=1", "sweep.test=false"]
    settings += ["sweep.objective=weighted", "sweep.weights.far=0"]
    with seaweed_bucket(folder) as (uri, system):
        variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        local = submit(
            cluster,
            *("--runtime-env-json", json.dumps({"env_vars": variables}), "--", "env", f"--chdir={folder}"),
            *("evolvesim", "sweep", "--space", "space.yaml", "--out", uri("sweep"), *settings),
        )
        yield SimpleNamespace(local=local, uri=uri("sweep"), system=system)


def test_a_trials_ranks_span_both_nodes(job):
    assert [len(set(run.summary["nodes"])) for run in job.local.runs.values()] == [2, 2, 2]


def test_asha_stops_the_worse_trials_and_their_team_goes_on(job):
    table = job.local.table
    assert table["model.abstention"][0] == "unanswerable"
    assert table[["status", "episode"]].to_numpy().tolist() == [
        ["completed", 3],
        ["stopped", 2],
        ["stopped", 2],
    ]
    assert table["team"].nunique() == 1


def test_the_bucket_holds_the_results_and_is_enough_to_resume(job, cluster, tmp_path):
    fs.copy_files("results/sweep", str(tmp_path), source_filesystem=job.system)
    for name in ("trials.csv", "best.yaml", "report.html", "trials/trial-001/queries.jsonl"):
        assert (tmp_path / name).read_bytes() == (job.local.path / name).read_bytes()
    again = succeeded(evolvesim("sweep", "--out", job.uri, "--resume", cwd=tmp_path, **cluster[1]))
    assert "3 of 3 trials are already over" in again
    resumed = sim.load(re.search(r"Results: (.*)", again)[1])
    assert resumed.path != job.local.path
    pd.testing.assert_frame_equal(resumed.table, job.local.table)
