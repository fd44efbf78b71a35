"""A run on two ZeRO ranks, against a plain torch loop.

It begins at stage 2 on its own private Ray, and is killed outright. `--resume` finishes it at stage 3, with
a rank on each node of the cluster. Starting ranks takes most of the time, so these tests share one run.
"""

import os
import signal
import subprocess
import uuid
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import sim
from tests.support.cluster import TINY
from tests.support.command import BIN, ROOT, evolvesim, succeeded, survivors, wait_until

pytestmark = [pytest.mark.xdist_group("distributed"), pytest.mark.filterwarnings("ignore::UserWarning")]

LR, EPOCHS, DECAY, CLIP, PENALTY = 0.003, 3, 0.5, 1.0, 3.0
SETTINGS = [
    *TINY,
    f"strategy=l2+{ROOT}/tests/support/plugins/gated.py:Gated",
    "params.gated.waits=true",
    f"params.l2.lam={PENALTY}",
    f"update.lr={LR}",
    f"update.epochs={EPOCHS}",
    f"update.weight_decay={DECAY}",
    f"update.clip={CLIP}",
    "update.batch_size=64",  # All of an episode's errors make one batch, so their order does not matter.
    "cluster.pass_tokens=64",  # A rank accumulates over several passes.
    "stream.episodes=4",
    "stream.size=7",
    "stream.alpha=0.3",
    "eval.size=8",
    "checkpoint.every=1",
]


def run_until_killed(out, settings, marker):
    """Start a run, and kill its command once episode 2 is saved. Return how many processes it had."""
    log = out.with_name("output")
    command = [BIN / "evolvesim", "run", "--out", out, *settings]
    with log.open("w") as file:
        process = subprocess.Popen(command, env=os.environ | {"MARKER": marker}, stdout=file, stderr=file)
    try:
        wait_until(lambda: process.poll() is not None or any(out.glob("checkpoints/*000002.safetensors")))
        processes = len(survivors(marker))
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL, log.read_text()
    return processes


@pytest.fixture(scope="module")
def killed(models, tmp_path_factory):
    folder, marker = tmp_path_factory.mktemp("ranks"), uuid.uuid4().hex
    out, gate = folder / "run", folder / "gate"
    settings = [*SETTINGS, f"model.name={models / 't5'}", f"params.gated.gate={gate}"]
    gate.touch()  # It holds the update of episode 3.
    processes = run_until_killed(out, [*settings, "cluster.workers=2", "cluster.zero_stage=2"], marker)
    wait_until(lambda: not survivors(marker), seconds=180)
    gate.unlink()
    return SimpleNamespace(out=out, summary=sim.load(out).summary, processes=processes)


@pytest.fixture(scope="module")
def resumed(killed, cluster):
    succeeded(evolvesim("run", "--out", killed.out, "--resume", "cluster.zero_stage=3", **cluster.variables))
    return sim.load(killed.out)


def load(folder):
    return AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").double().eval()


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters())


@pytest.fixture(scope="module")
def plain(models, resumed):
    """The weights after an update on each episode's errors, and the norms of each update's gradients."""
    model, tokenizer = load(models / "t5"), AutoTokenizer.from_pretrained(models / "t5")
    matrices = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.ndim == 1]
    groups = [{"params": matrices, "weight_decay": DECAY}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, LR)
    norms = {}
    for episode, errors in resumed.queries.query("not correct").groupby("episode"):
        prompts = [f"question: {row.question} context: {row.context}" for row in errors.itertuples()]
        targets = [answers[0] if answers else "unanswerable" for answers in errors["answers"]]
        batch = tokenizer(prompts, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        anchor = flat(model).detach()
        norms[episode] = []
        for _ in range(EPOCHS):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            gradients = [parameter.grad for parameter in model.parameters()]
            norms[episode].append(torch.nn.utils.get_total_norm(gradients).item())
            (PENALTY * (flat(model) - anchor).square().sum()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
    return SimpleNamespace(weights=flat(model), norms=norms)


def test_it_ran_on_two_ranks_at_stage_2_and_then_on_two_nodes_at_stage_3(killed, resumed):
    before, after = killed.summary, resumed.summary
    assert killed.processes > 4  # Beside the command: a simulator, a server and the ranks.
    assert (before["status"], before["world_size"], before["zero_stage"]) == ("running", 2, 2)
    assert (after["status"], after["world_size"], after["zero_stage"]) == ("completed", 2, 3)
    assert len(set(after["nodes"])) == 2


@pytest.mark.parametrize("episodes", [[1, 2], [3, 4]], ids=["stage 2", "stage 3"])
def test_the_gradients_are_those_of_plain_torch(resumed, plain, episodes):
    updates = resumed.updates.set_index("episode").loc[episodes]
    for episode, norm in updates["loss_norm"].items():  # It is that of one step.
        assert pytest.approx(norm, rel=1e-4) in plain.norms[episode]


def test_the_final_weights_are_those_of_plain_torch(resumed, plain, models):
    assert (resumed.updates["errors"] % 2).any(), "no batch is uneven between the ranks"
    moved = (plain.weights - flat(load(models / "t5"))).norm().item()
    assert (flat(load(resumed.path / "model")) - plain.weights).norm().item() < 1e-3 * moved


def test_it_goes_on_from_its_checkpoint_and_serves_what_an_unbroken_run_does(killed, resumed, tmp_path):
    updates = killed.out.with_name("updates").read_text().splitlines()  # Each rank logs each update.
    assert sorted(int(line.split()[-1]) for line in updates) == [1, 1, 2, 2, 3, 3, 4, 4]

    settings = {"params.gated.gate": str(tmp_path / "gate"), "cluster.local": True, "cluster.workers": 1}
    unbroken = sim.simulate(resumed.path / "config.yaml", settings, out=tmp_path / "unbroken")
    for name in ("queries.jsonl", "events.jsonl", "metrics.csv"):
        assert (resumed.path / name).read_text() == (unbroken.path / name).read_text(), name
