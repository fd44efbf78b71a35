"""One experiment, on each executor."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

import sim
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Silent
from sim.runtime.session import on_cluster
from sim.workflows.experiment.base import Experiment, Job
from sim.workflows.experiment.in_process import InProcess
from sim.workflows.experiment.on_tune import OnTune
from sim.workflows.simulate import run_simulation
from tests.support.cluster import SHORT, TINY
from tests.support.command import BROKEN, ROOT


class Recording(Experiment):
    """It stops the job `poor` after its first episode, and proposes `later` once another has completed."""

    def __init__(self, jobs, later=None):
        super().__init__(jobs)
        self.later, self.reports, self.ends = later, {}, {}

    def propose(self):
        if "completed" not in self.ends.values():
            return None
        job, self.later = self.later, None
        return job

    def should_stop(self, job, report):
        return job.name == "poor" and report.episode > 0

    def on_report(self, job, report):
        self.reports.setdefault(job.name, []).append(report)

    def on_complete(self, job, report):
        self.ends[job.name] = "completed"

    def on_stop(self, job):
        self.ends[job.name] = "stopped"

    def on_failure(self, job, error):
        self.ends[job.name] = str(error)


@pytest.fixture
def job(models, tmp_path):
    settings = [*SHORT, *TINY, f"model.name={models / 't5'}", "eval.every=1", "cluster.threads=1"]
    first = ResolvedConfig(load_config("demo", settings))
    assets = RunAssets(first, first.read_corpus())

    def make(name, strategy="er", *more):
        resolved = ResolvedConfig(load_config("demo", [*settings, f"strategy={strategy}", *more]))
        return Job(name, resolved, assets, tmp_path / name, checkpoint_minutes=0)

    return make


def in_this_process(experiment, cluster):
    with closing(InProcess(cluster.model_copy(update={"local": True}), "test")) as executor:
        executor.run(experiment)


def side_by_side(experiment, cluster):
    with on_cluster(Silent(), cluster), closing(InProcess(cluster, "test", 2)) as executor:
        executor.run(experiment)


def on_tune(experiment, cluster):
    with on_cluster(Silent(), cluster):
        OnTune(cluster.model_copy(update={"local": True}), 1).run(experiment, "test", 0, [])


@pytest.mark.parametrize(
    "execute",
    [in_this_process, *(pytest.param(on_ray, marks=pytest.mark.slow) for on_ray in (side_by_side, on_tune))],
)
def test_jobs_fail_stop_complete_and_lead_to_others(job, tmp_path, execute):
    jobs = [job("broken", f"{BROKEN}:Raising"), job("poor"), job("first")]
    experiment = Recording(jobs, later=job("later"))
    execute(experiment, jobs[0].resolved.config.cluster)

    assert "ZeroDivisionError" in experiment.ends.pop("broken")
    assert "ZeroDivisionError" in (tmp_path / "broken/error.log").read_text()
    assert experiment.ends == {"poor": "stopped", "first": "completed", "later": "completed"}
    episodes = {name: [report.episode for report in experiment.reports[name]] for name in ("poor", "later")}
    assert episodes == {"poor": [0, 1], "later": [0, 1, 2, 3]}
    statuses = [sim.load(tmp_path / name).summary["status"] for name in ("broken", "poor", "first", "later")]
    assert statuses == ["failed", "interrupted", "completed", "completed"]
    assert sim.load(tmp_path / "first").queries.equals(sim.load(tmp_path / "later").queries)


@pytest.mark.slow
def test_a_job_on_tune_replaces_a_dead_rank_and_its_actors_serve_the_next(job, tmp_path):
    (tmp_path / "rank").touch()
    fragile = [f"er+{ROOT}/tests/support/plugins/fragile.py:Fragile", f"params.fragile.faults={tmp_path}"]
    jobs = [job(name, *fragile, "stream.episodes=5") for name in ("crashed", "calm")]
    experiment, cluster = Recording(jobs), jobs[0].resolved.config.cluster
    with on_cluster(Silent(), cluster):
        OnTune(cluster.model_copy(update={"max_cores": 1}), 1).run(experiment, "test", 0, [])

    crashed, calm = (sim.load(job.directory) for job in jobs)
    assert (crashed.facts.restarts, calm.facts.restarts) == (1, 0)
    assert [report.episode for report in experiment.reports["crashed"]] == [0, 1, 2, 3, 4, 5]
    assert crashed.queries.equals(calm.queries)
    assert len({reports[-1].team for reports in experiment.reports.values()}) == 1


def test_a_deadline_pauses_a_job_and_starts_no_other_and_the_job_goes_on_later(job, tmp_path):
    class OutOfTime(Recording):
        def on_report(self, job, report):
            if report.episode == 1:
                self.deadline = time.time()

    paused, cluster = job("paused"), job("paused").resolved.config.cluster
    first = OutOfTime([paused, job("never")])
    in_this_process(first, cluster)
    assert (first.ends, [folder.name for folder in tmp_path.iterdir()]) == ({}, ["paused"])

    second = Recording([paused, replace(paused, name="unbroken", directory=tmp_path / "unbroken")])
    in_this_process(second, cluster)
    assert [report.episode for report in second.reports["paused"]] == [2, 3]
    for name in ("queries.jsonl", "metrics.csv", "weight_shift.jsonl"):
        assert (tmp_path / "paused" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
    assert not (tmp_path / "paused/checkpoints").exists()


def test_the_run_beside_another_goes_on_from_its_checkpoint_and_is_then_kept(models, tmp_path):
    out, obstacle = tmp_path / "run", tmp_path / "obstacle"
    settings = [*SHORT, *TINY, f"model.name={models / 't5'}", "cluster.local=true"]
    settings += ["stream.episodes=5", "checkpoint.every=1"]
    stumbling = [f"strategy={ROOT}/tests/support/plugins/stumbling.py:Stumbling"]
    stumbling += [f"params.stumbling.obstacle={obstacle}"]

    def run():
        config, beside = load_config("demo", settings), load_config("demo", [*settings, *stumbling])
        run_simulation(config, out, Silent(), time.time(), resume=True, beside=beside)
        return [int(line.split()[0]) for line in (tmp_path / "updates").read_text().splitlines()]

    obstacle.touch()
    assert run() == [1, 2, 3]
    first = (out / "summary.json").read_text()
    assert (sim.load(out).completed, sim.load(out / "beside").completed) == (True, False)
    obstacle.unlink()
    assert run() == [1, 2, 3, 4, 5]
    assert run() == [1, 2, 3, 4, 5]
    assert sim.load(out / "beside").completed
    assert (out / "summary.json").read_text() == first
