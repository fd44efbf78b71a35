"""A whole run of the dialogue task, in one process."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import sim
from tests.support.dialogues import write_data


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_web_pages_are_tested_on_and_give_ewc_its_fisher_although_nobody_judges_them(models, tmp_path):
    settings = write_data(tmp_path) | {"model.name": str(models / "gpt2"), "model.max_input_tokens": 64}
    settings |= {"stream.size": 16, "eval.size": 4, "params.ewc.fisher_size": 3, "update.lr": 0.01}
    settings |= {"cluster.local": True, "cluster.threads": 1}
    run = sim.simulate("dialogue", settings, out=tmp_path / "run")
    assert run.metrics["web_ppl"].gt(1).all() and run.updates["penalty_norm.ewc"].gt(0).all()

    exported = AutoModelForCausalLM.from_pretrained(run.path / "model")
    tokenizer = AutoTokenizer.from_pretrained(run.path / "model")
    prompt = tokenizer("<|endoftext|> ada keeps cats<|partner|> who?<|self|>", return_tensors="pt")
    written = exported.generate(**prompt, max_new_tokens=run.config["model"]["max_answer_tokens"])
    wanted = tokenizer.decode(written[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    assert (
        sim.Model(run).answer("who?", context="ada keeps cats") == wanted.strip().partition("\n")[0].strip()
    )

    more = sim.simulate("dialogue", settings | {"start_from": str(run.path)}, out=tmp_path / "more")
    assert more.metrics["reply_ppl"].iloc[0] == pytest.approx(run.metrics["reply_ppl"].iloc[-1])
