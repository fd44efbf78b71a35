"""A server's log, replayed: the same versions with the same settings, and others with others."""

from contextlib import ExitStack
from random import Random

import pytest
import torch
from safetensors.torch import load_file

import sim
from cluster.training.snapshot import Snapshot
from sim.data.logs.events import events_in, segments_of
from sim.runtime.requests import QueryRequest
from sim.workflows.serve.state import ServerState
from strategies import Query
from tests.support import facts
from tests.support.logs import LOCAL, chat_rows, write_lines
from tests.support.service import service
from tests.support.tickets import KNOWN, NEW, tickets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TICKETS = list(
    tickets([*KNOWN, *NEW], 60, seed=5)
    .replace({"label": {"7": "Urgent", "NA": "Post", "0": "Access"}})
    .itertuples(index=False)
)
QUICK = {"eval.size": 4, "eval.every": 1000, "eval.frontier": False}


def random_life(folder, run, settings, rows, seed, steps=70):
    """Queries, feedback of every kind at any time, restores and crashes. It returns the final status."""
    rng, replies = Random(seed), []
    with ExitStack() as stack:
        caller = stack.enter_context(
            service(folder, run.path, {"stream.size": 6, "serve.new_labels": "accept"} | settings)
        )
        for step in range(steps):
            if step in (steps // 3, 2 * steps // 3):
                stack.close()
                caller = stack.enter_context(service(folder))
            elif step % 25 == 24:
                stored = [each.version for each in caller.status().activity.updates if each.is_stored]
                assert caller.restore(number := rng.choice(stored[:-1] or stored)).live == number
            asked = rng.sample(rows, rng.randint(1, 3))
            replies += zip(caller.send(*(QueryRequest(Query(text)) for text, _ in asked)), asked, strict=True)
            for reply, (_, answer) in rng.choices(replies[-12:], k=rng.randint(0, 2)):
                caller.feedback(
                    reply, **rng.choice([{"answer": answer}] * 3 + [{"correct": reply.text == answer}])
                )
            if rng.random() < 0.5:
                caller.wait_for_ranks()
                caller.service.end_episode_if_due()
        caller.settle()
        return caller.status()


def history(events):
    kept = ("event", "episode", "id", "version", "reply", "correct", "errors", "reason")
    rows = [{key: each[key] for key in kept if key in each} for each in events]
    return [
        row | {"reply": None} if row["event"] == "feedback" else row
        for row in rows
        if row["event"] not in ("update", "held", "dismissal", "withdrawal", "no_change", "pin")
    ]


def assert_replays(folder, out, but_for_the_end=False):
    """A replay ends any open trial in its last episode, which `but_for_the_end` leaves out."""
    replay = sim.simulate(None, QUICK, log=folder, out=out)
    served = [event for file in segments_of(folder) for event in events_in(file)]

    def by_kind(events):
        rows = [row for row in history(events) if row["episode"] <= served[-1]["episode"] - but_for_the_end]
        return sorted(rows, key=lambda row: (row["episode"], row["event"]))

    assert by_kind(events_in(out / "events.jsonl")) == by_kind(served)
    return replay


def assert_same_weights(folder, replay):
    stored = Snapshot.read(folder / f"versions/episode-{ServerState.load(folder).trainer:06}.safetensors")
    replayed = load_file(replay.path / "model/model.safetensors")
    for name, weights in stored.weights():
        assert torch.equal(weights[: replayed[name].numel()], replayed[name].flatten()), name


@pytest.fixture(scope="module")
def lived(ticket_folder, run):
    return ticket_folder / "lived", random_life(
        ticket_folder / "lived", run, {"gate.budget": 13}, TICKETS, seed=0
    )


def test_a_replay_gives_the_same_answers_versions_and_weights(lived, tmp_path):
    folder, status = lived
    replay = assert_replays(folder, tmp_path / "replay")
    assert {"release", "refusal", "restore"} <= set(replay.events["event"])
    assert status.activity.released >= 3
    assert_same_weights(folder, replay)


@pytest.mark.slow
def test_a_replay_under_other_strategies_says_what_would_have_been(lived, tmp_path):
    rows = ["er", "frozen", "finetune", "offline"]
    compared = sim.compare(None, QUICK, log=lived[0] / "log", strategies=rows, seeds=1, out=tmp_path / "out")
    er, frozen, *_ = runs = [compared.runs[row][0] for row in rows]
    assert all(run.completed and run.summary["initial"] == er.summary["initial"] for run in runs)
    assert set(frozen.queries["version"]) == {0}
    assert frozen.summary["final"]["csr"] < er.summary["final"]["csr"]


def test_the_log_also_reads_as_an_ordinary_one(lived):
    folder, status = lived
    table = sim.read_log(folder)
    assert list(table["id"]) == list(map(str, range(status.activity.total.queries)))
    assert (table["answers"].notna() | table["rejected"].notna()).sum() == status.activity.total.feedback
    labels = dict(TICKETS)
    assert all(row.answers == [labels[row.input]] for row in table.dropna(subset="answers").itertuples())
    assert sim.read_log(segments_of(folder)[0]).equals(table)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (
            {"strategy": "guarded"},
            {"trigger": "error_rate", "params.error_rate": {"window": 8, "limit": 0.1}},
        ),
        ({"strategy": "er+ewc", "model.lora.rank": 2}, {"update.head_lr": 0.3, "gate.budget": 13}),
    ],
    ids=["responders", "adapters"],
)
def test_other_classifiers_go_on_from_their_run_and_replay(first, later, settings, tmp_path):
    run = sim.simulate(None, settings | first, out=tmp_path / "run")
    with service(tmp_path / "first", run.path) as caller:
        tested = run.held_out[:60]
        assert [caller.ask(text).text for text in tested["question"]] == list(tested["prediction"])
    assert random_life(tmp_path / "server", run, later, TICKETS, seed=1, steps=40).activity.released
    assert_replays(tmp_path / "server", tmp_path / "replay")


@pytest.mark.parametrize("strategy", ["memory", pytest.param("grace", marks=pytest.mark.slow)])
def test_corrections_of_facts_outlast_the_run_and_replay(strategy, models, tmp_path):
    scenario = facts.write_scenario(tmp_path, models / "t5") | {"strategy": strategy, "params.grace.steps": 3}
    run = sim.simulate(None, scenario, out=tmp_path / "run")
    rows = list(facts.corrections(8, seed=1)[["question", "answer"]].itertuples(index=False))
    assert random_life(tmp_path / "server", run, {}, rows, seed=2, steps=26).activity.released
    replay = assert_replays(tmp_path / "server", tmp_path / "replay")
    kept = run.held_out.query("set == 'kept'")
    assert list(replay.held_out.query("set == 'kept'")["initial_prediction"]) == list(kept["prediction"][:4])


@pytest.mark.slow
def test_a_run_on_a_log_of_chats_is_served_and_replays(models, tmp_path):
    log = write_lines(tmp_path / "chats.jsonl", chat_rows(100))
    given = LOCAL | {"model.name": str(models / "chat"), "stream.size": 30, "update.epochs": 1} | QUICK
    run = sim.simulate(None, given, log=log, out=tmp_path / "run")
    rows = [(f"who {number}", "cats") for number in range(9)]
    assert random_life(tmp_path / "server", run, {}, rows, seed=3, steps=20).activity.released
    assert_replays(tmp_path / "server", tmp_path / "replay")
    write_lines(log, chat_rows(140))
    assert_replays(tmp_path / "server", tmp_path / "replay of a grown log")


def test_a_replay_refuses_what_it_cannot_honour(lived):
    for key, message in {
        "feedback.share=0.5": "as it came",
        "update.lag=2": "above 1",
        "model.lora.rank=2": "model.lora",
    }.items():
        with pytest.raises(sim.InputError, match=message):
            sim.simulate(None, [key], log=lived[0], out=lived[0].parent / "refused")
