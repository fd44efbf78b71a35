"""Each version's KL from the first, and the replay of the first version's own answers."""

import pytest
import torch
from torch.nn.functional import kl_div

import sim
from sim.runtime.deployment import drift
from sim.runtime.versions.version import Version
from sim.tasks.qa import generated
from tests.support import reference
from tests.support.logs import LOCAL, chat_rows, write_lines
from tests.support.tiny import task_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", ["t5", "chat"])
def test_it_is_the_kl_over_the_vocabulary_and_the_top_tokens_bound_it(models, name, monkeypatch):
    task, samples = task_of(models / name), generated.records("upstream")[:5]
    first, before, after = Version.initial(task, "cpu", 100), reference.load(task), reference.load(task)
    torch.manual_seed(0)
    for weights in after.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    moved = first.successor([(key, weights.detach()) for key, weights in after.named_parameters()], ())
    rows = [task.example(sample.query, sample.answers) for sample in samples]
    old, new = (
        torch.cat([reference.logits(model, row) for row in rows]).log_softmax(1) for model in (before, after)
    )
    wanted = kl_div(new, old, log_target=True, reduction="batchmean").item()

    assert drift.Drift(samples, first).of(first) == pytest.approx(0, abs=1e-6)
    assert 0.2 * wanted < drift.Drift(samples, first).of(moved) < 1.001 * wanted
    monkeypatch.setattr(drift, "TOP_TOKENS", 10**6)
    assert drift.Drift(samples, first).of(moved) == pytest.approx(wanted, rel=1e-3)


def test_prompts_without_answers_protect_a_chat_model_by_its_own(one_rank, models, tmp_path):
    log = write_lines(tmp_path / "log.jsonl", chat_rows(60))
    prompts = write_lines(
        tmp_path / "prompts.jsonl", [{"prompt": f"tea {'cats ' * (n % 7)}{n}"} for n in range(60)]
    )
    settings = LOCAL | {"model.name": str(models / "chat"), "update.epochs": 2}
    settings["data.upstream"] = [{"file": str(prompts), "columns": {"answer": "none"}}]
    runs = {
        name: sim.simulate(None, settings | {"strategy": name}, log=log, out=tmp_path / name)
        for name in ("finetune", "er")
    }
    old = runs["er"].held_out.query("set == 'ukr'")
    assert len(old) > 5 and old["question"].str.startswith("tea").all()
    assert old["agreement"].all() and old["initial_correct"].all()
    assert runs["er"].facts.updates.tokens > 2 * runs["finetune"].facts.updates.tokens
    assert (runs["finetune"].updates.query("steps > 0")["kl"] > 0).all()

    with pytest.raises(sim.InputError, match="no right answer"):
        sim.simulate(None, settings | {"data.upstream": str(prompts)}, log=log, out=tmp_path / "unsaid")
    with pytest.raises(sim.InputError, match=r"only data\.upstream takes"):
        sim.simulate(None, settings | {"data.ood": settings["data.upstream"]}, log=log, out=tmp_path / "ood")
