"""A version on trial, in the shadow or as a canary."""

from math import log
from random import Random

import pytest
from scipy.integrate import quad

import sim
from sim.config.schema import GateConfig
from sim.runtime.deployment.trial import Trial, goes_to_canary, log_evidence
from sim.runtime.requests import QueryRequest
from strategies import Query
from tests.serving.test_replay import TICKETS, assert_replays, random_life
from tests.support.service import service
from tests.support.tickets import tickets

PARCELS = list(dict.fromkeys(tickets(["NA"], 160, seed=3)["text"]))
ON_TRIAL = {"gate.canary_share": 0.5, "update.epochs": 12, "serve.new_labels": "accept", "stream.size": 20}


@pytest.mark.parametrize(("hits", "misses", "chance"), [(0, 0, 0.5), (7, 1, 0.5), (9, 11, 0.2), (2, 30, 0.8)])
def test_the_evidence_is_the_mean_likelihood_ratio_over_higher_chances(hits, misses, chance):
    def ratio(p):
        return (p / chance) ** hits * ((1 - p) / (1 - chance)) ** misses

    wanted = quad(ratio, chance, 1, epsabs=0)[0] / (1 - chance)
    assert log_evidence(hits, misses, chance) == pytest.approx(log(wanted))


@pytest.mark.parametrize(("its_share_of_errors", "least", "most"), [(0.2, 0.002, 0.05), (0.5, 0.95, 1)])
def test_looking_after_every_error_rejects_few_equal_versions_and_most_worse_ones(
    its_share_of_errors, least, most
):
    rng, rules, rejected = Random(0), GateConfig(), 0
    for _ in range(400):
        trial, verdict = Trial(1, 0, share=0.2), None
        while verdict is None:
            is_against = rng.random() < its_share_of_errors
            trial.against, trial.in_favour = trial.against + is_against, trial.in_favour + (not is_against)
            verdict = trial.verdict(rules, 8 * (trial.against + trial.in_favour), is_last_episode=False)
        rejected += not verdict.is_promoted
    assert least <= rejected / 400 <= most


def test_each_version_draws_its_own_share_of_the_queries():
    first, second = ([goes_to_canary(Query(str(n)), version, 0.2) for n in range(5000)] for version in (1, 2))
    both = sum(one and other for one, other in zip(first, second, strict=True))
    assert [sum(first) / 5000, both / 5000] == pytest.approx([0.2, 0.04], abs=0.015)


def begin_trial(caller):
    for text in PARCELS[-12:]:
        caller.feedback(caller.ask(text), answer="Urgent")
    assert (caller.settle(), caller.status().on_trial) == (0, 1)


def judge_traffic(caller, texts, right):
    replies = caller.send(*(QueryRequest(Query(text)) for text in texts))
    for reply in replies:
        caller.feedback(reply, answer=right)
    caller.wait_for_ranks()
    caller.service.end_episode_if_due()
    return {reply.version for reply in replies}


@pytest.mark.parametrize("mode", ["shadow", "canary"])
@pytest.mark.parametrize(("right", "outcome"), [("Urgent", "promoted"), ("NA", "rejected")])
def test_feedback_decides_a_trial_across_a_restart_and_in_a_replay(mode, right, outcome, run, tmp_path):
    folder = tmp_path / "server"
    with service(folder, run.path, ON_TRIAL | {"gate.trial": mode, "gate.trial_queries": 130}) as caller:
        begin_trial(caller)
        versions = judge_traffic(caller, PARCELS[4:7], right)
        evidence = caller.status().evidence
    with service(folder) as caller:
        caller.settle()
        assert (caller.status().on_trial, caller.status().evidence) == (1, evidence)
        versions |= judge_traffic(caller, PARCELS[7:140], right)
        status = caller.status()
        assert versions == ({0, 1} if mode == "canary" else {0})
        assert (status.live, status.on_trial) == (int(outcome == "promoted"), None), status.evidence
        assert status.activity.versions[1].trial.startswith(outcome)
        assert ("showed it to be" in status.activity.versions[1].trial) == (
            mode == "canary" or not status.live
        )
        assert [state for *_, state, _ in caller.states()[:4]] == [
            "learned" if status.live else "set_aside"
        ] * 4
        caller.settle()
        judge_traffic(
            caller, PARCELS[140:144], right
        )  # What was learned next shows whether the ranks went back.
        caller.restore(0)
    assert_replays(folder, tmp_path / "replay")


def test_without_evidence_a_version_goes_live_after_its_queries(run, tmp_path):
    settings = ON_TRIAL | {"gate.trial": "canary", "gate.trial_queries": 30}
    with service(tmp_path / "server", run.path, settings) as caller:
        begin_trial(caller)
        for texts, live in ((PARCELS[:29], 0), (PARCELS[29:49], 1)):
            caller.send(*(QueryRequest(Query(text)) for text in texts))
            assert caller.settle() == live


@pytest.mark.parametrize("mode", ["shadow", pytest.param("canary", marks=pytest.mark.slow)])
def test_a_life_of_trials_restores_and_crashes_replays(mode, run, tmp_path):
    settings = {"gate.trial": mode, "gate.trial_queries": 12, "gate.canary_share": 0.5}
    assert random_life(tmp_path / "server", run, settings, TICKETS, seed=4).activity.released > 2
    assert_replays(tmp_path / "server", tmp_path / "replay", but_for_the_end=True)


@pytest.mark.parametrize("lag", [0, 1])
def test_a_simulation_runs_the_same_policy_and_ends_on_the_version_that_it_saves(lag, settings, tmp_path):
    changes = {"gate.trial": "canary", "gate.trial_queries": 24, "gate.canary_share": 0.5, "update.lag": lag}
    run = sim.simulate(None, settings | changes | {"stream.episodes": 8}, out=tmp_path / "run")
    events = run.events.set_index("event")
    assert len(events.loc[["trial"]]) == len(run.events.query("event in ('promotion', 'rejection')")) > 1
    assert run.queries.groupby("episode")["version"].nunique().max() == 2
    assert max(run.updates["ended"] - run.updates["episode"]) == lag + 2
    tested = run.held_out[:40]
    assert sim.Model(run).answers(tested["question"]) == list(tested["prediction"])
