"""`--log`: from a log and a model's name to a recommendation, in one process on a tiny chat model."""

from random import Random

import pandas as pd
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import sim
from sim.config.layers import OfLog
from sim.resolve.load import load_config
from sim.tasks.qa import generated
from tests.support.assets import assets_of
from tests.support.command import ROOT, evolvesim
from tests.support.logs import LOCAL, chat_rows, write_lines

STUMBLING = f"{ROOT}/tests/support/plugins/stumbling.py:Stumbling"
pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("compared")]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("log") / "chats.jsonl", chat_rows(200, unjudged="tea"))


@pytest.fixture(scope="module")
def settings(models):
    return LOCAL | {"model.name": str(models / "chat")}


@pytest.fixture(scope="module")
def compared(log, settings):
    more = {"compare.settings": {"@lora": {"model.lora.rank": 8, "update.lr": 0.05}}, "update.lr": 1e-7}
    return sim.compare(
        None, settings | more, log=log, strategies=["er", "finetune@lora"], out=log.parent / "out"
    )


def ids(samples):
    return {int(sample.id) for sample in samples}


def pools_of(log, settings, **more):
    return assets_of(load_config(OfLog(log), settings | more)).pools


def test_the_task_and_the_limits_come_from_the_log_unless_they_are_set(log, settings, tmp_path):
    config = load_config(OfLog(log), {"model.name": settings["model.name"]})
    assert (config.task, config.model.prompt, config.model.max_answer_tokens) == ("generate", "{input}", 16)
    assert (config.stream.size, config.stream.episodes) == (15, 8)
    wordy = [{"prompt": f"tell me {n}", "correction": "tea " * 13} for n in range(40)]
    for file, more, wanted in (
        (log, {}, (10, True)),
        (log, {"update.epochs": 5}, (5, False)),
        (log, {"strategy": "retrain"}, (3, False)),
        (write_lines(tmp_path / "wordy.jsonl", wordy), {}, (3, False)),
    ):
        update = load_config(OfLog(file), {"model.name": settings["model.name"]} | more).update
        assert (update.epochs, update.until_fixed) == wanted
    rows = [
        {"question": each.question, "context": each.context, "answer": each.answers[0]}
        for each in generated.records("music")[:40]
    ]
    pd.DataFrame(rows).to_csv(path := tmp_path / "qa.csv", index=False)
    assert [load_config(OfLog(path), settings | more).task for more in ({}, {"task": "generate"})] == [
        "qa",
        "generate",
    ]
    assert load_config(OfLog(path, "demo")).stream.first_part == 0  # It has upstream data.
    with pytest.raises(sim.InputError, match="--log needs the model"):
        load_config(OfLog(path))


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_follow_each_other_and_copies_of_an_input_share_a_pool(settings, tmp_path, seed):
    rng, rows = Random(seed), chat_rows(200)
    for row in rows:
        row["messages"][1]["content"] = rng.choice([str.upper, str.lower])(f"question {rng.randrange(70)}")
    log = write_lines(tmp_path / "log.jsonl", rng.sample(rows, len(rows)))
    pools, tuning = (pools_of(log, settings, **{"eval.pool": pool}) for pool in ("test", "validation"))
    first = [pools.memory, pools.calibration, pools.held_out["ukr"]]
    inputs = [{sample.question.lower() for sample in pool} for pool in first]
    assert all(inputs) and sum(map(len, inputs)) == len(set().union(*inputs))
    assert not {each.question.lower() for each in pools.stream.log if each.judged} & (inputs[1] | inputs[2])
    assert max(ids(sample for pool in first for sample in pool)) < 40
    assert [int(sample.id) for sample in pools.stream.log] == list(range(40, 160))
    assert ids(pools.held_out["later"]) == {row["id"] for row in rows[160:] if "correction" in row}
    seen_in_tuning = ids([*tuning.labelled, *tuning.stream.log])
    assert seen_in_tuning.isdisjoint(ids([*pools.held_out["ukr"], *pools.held_out["later"]]))
    assert max(ids(tuning.stream.log)) < min(ids(tuning.held_out["later"]))


def test_not_updating_is_a_row_and_the_one_that_learns_is_recommended(compared):
    assert list(compared.runs) == ["frozen", "er", "finetune@lora"]
    assert [runs[0].config["model"]["lora"]["rank"] for runs in compared.runs.values()] == [None, None, 8]
    assert compared.recommendation.strategy == "finetune@lora"
    table, gains = compared.table.set_index("strategy"), compared.recommendation.table.set_index("strategy")
    assert table["later"].to_dict() == {"frozen": 0, "er": 0, "finetune@lora": 100, "logged": 0}
    assert gains["later_gain"]["finetune@lora"] > 50
    assert gains["over_logged"]["finetune@lora"] == pytest.approx(100 * 13 / 40)  # The corrected ones.
    assert all(
        "logged" in (compared.path / name).read_text() for name in ("table.csv", "table.md", "table.tex")
    )
    page = (compared.path / "report.html").read_text()
    assert all(
        text in page
        for text in ("Update with finetune@lora.", "partly measure agreement", f"{compared.path}/ship/model")
    )


def test_unjudged_old_queries_are_tested_against_the_first_version(compared):
    for label, (run,) in compared.runs.items():
        tests = run.held_out.query("set != 'calibration'")
        own = tests[tests["agreement"].eq(True)]
        assert len(own) and own["answers"].str[0].tolist() == own["initial_prediction"].tolist()
        flips = 100 * (tests["initial_correct"] & ~tests["correct"]).mean()
        assert run.summary["final"]["nfr"] == pytest.approx(flips)
        assert label != "frozen" or flips == 0
    assert flips > 0


def test_the_model_to_ship_has_met_the_whole_log_and_loads_either_way(compared, models):
    run, chat = compared.ship, chat_rows(1)[0]["messages"][:2]
    assert run.queries["id"].tolist() == list(map(str, range(200)))
    tokenizer, merged = (
        kind.from_pretrained(run.path / "model") for kind in (AutoTokenizer, AutoModelForCausalLM)
    )
    adapted = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(models / "chat"), run.path / "adapter"
    )
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    torch.testing.assert_close(adapted(**inputs).logits, merged(**inputs).logits, atol=1e-4, rtol=1e-4)
    written = merged.generate(**inputs, max_new_tokens=4)[0, inputs["input_ids"].shape[1] :]
    assert tokenizer.decode(written, skip_special_tokens=True) == sim.Model(run).answer(chat) == "tea"
    assert "This model has learned from the whole log." in (run.path / "report.html").read_text()
    card = (run.path / "model/README.md").read_text()
    assert all(text in card for text in ("    {input}", "at most 64 tokens", "Later queries", "../adapter"))


def test_the_gate_holds_back_a_version_that_regresses(log, settings, tmp_path):
    more = {"strategy": "finetune", "stream.size": 60}
    run = sim.simulate(None, settings | more | {"gate.nfr": 30}, log=log, out=tmp_path / "run")
    assert run.updates["refused"].all() and (run.updates["gate_nfr"] > 30).all()
    assert run.summary["final"]["nfr"] == 0


def test_feedback_comes_at_its_own_time_and_a_thumb_is_about_the_logged_reply(settings, compared, tmp_path):
    said = compared.runs["frozen"][0].queries.set_index("id")["prediction"]
    rows = chat_rows(200)[40:50]
    for row, is_ours in zip(rows, [True, False] * 5, strict=True):
        row.pop("correction", None)
        row["messages"][-1]["content"] = said[str(row["id"])] if is_ours else "cats"
    later = [{"id": key, "correct": key > 41, "time": 1000 + key} for key in (40, 41, 42, 43)]
    later += [{"id": 44, "answer": "tea", "time": 1048.5}, {"id": 45, "answer": "tea", "time": 9000}]
    files = {"stream.log": rows, "stream.feedback": later}
    given = {key: str(write_lines(tmp_path / f"{key}.jsonl", own)) for key, own in files.items()}
    more = {"task": "generate", "strategy": "frozen", "stream.size": 2}
    run = sim.simulate(None, settings | given | more, out=tmp_path / "run")
    assert run.queries["correct"].tolist() == [False, None, True, False, False, False, *[None] * 4]
    heard = run.events.query("event == 'feedback'")
    assert list(zip(heard["id"], heard["episode"], strict=True)) == [(0, 1), (2, 2), (3, 2), (4, 5), (5, 5)]
    assert (run.summary["judged"], run.summary["final"]["csr"]) == (5, 20)


def test_feedback_from_the_held_out_time_is_never_learned(log, settings, tmp_path):
    later = [
        {"id": key, "answer": "tea", "time": time}
        for key, time in ((50, 1159), (51, 1161), (1, 1159), (2, 1161))
    ]
    pools = pools_of(log, settings, **{"stream.feedback": str(write_lines(tmp_path / "later.jsonl", later))})
    assert [sample.feedback_time for sample in pools.stream.log[10:12]] == [1159, float("inf")]
    assert ids(sample for sample in pools.labelled if sample.judged) & {1, 2} == {1}


def test_a_resumed_run_has_the_same_memory_and_still_gets_its_late_feedback(log, settings, tmp_path):
    later = [{"id": key, "answer": "golf", "time": 1150} for key in (41, 43, 100)]
    more = {"stream.feedback": str(write_lines(tmp_path / "later.jsonl", later)), "stream.size": 30}
    more |= {
        "strategy": f"er+{STUMBLING}",
        "params.stumbling.obstacle": str(tmp_path / "obstacle"),
        "checkpoint.every": 1,
    }
    whole = sim.simulate(None, settings | more, log=log, out=tmp_path / "whole")
    (tmp_path / "obstacle").touch()
    with pytest.raises(sim.RunError):
        sim.simulate(None, settings | more, log=log, out=tmp_path / "broken")
    (tmp_path / "obstacle").unlink()
    resumed = sim.simulate(out=tmp_path / "broken", resume=True)
    assert resumed.held_out.equals(whole.held_out) and resumed.events.equals(whole.events)
    assert resumed.metrics.equals(whole.metrics)


def test_generate_also_runs_on_labelled_files_without_a_log(settings, tmp_path):
    rows = [{"messages": row["messages"]} for row in chat_rows(80)]
    files = {
        f"data.{role}": str(write_lines(tmp_path / f"{role}.jsonl", own))
        for role, own in (("upstream", rows[:40]), ("ood", rows[40:]))
    }
    more = {"task": "generate", "stream.episodes": 2, "stream.size": 8, "stream.alpha": 0, "update.epochs": 8}
    run = sim.simulate(None, settings | files | more, out=tmp_path / "run")
    assert (run.summary["initial"]["okg"], run.summary["final"]["okg"]) == (0, 100)


def test_inspect_says_how_a_log_is_read_and_goes_on_past_bad_rows(tmp_path):
    lines = ["Export", "id,created_at,Prompt,reply,rating,correction,user", "1,2026-01-02,Open?,Yes,up,,u"]
    lines += [
        "2,2026-01-01,open?,Yes,down,No,u",
        "2,2026-01-03,Who?,Ada,,,u",
        "4,2026-01-04,,Hi,,,u",
        "5,2026-01-05,Why?,So,3,,u",
    ]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    result = evolvesim("inspect", "log.csv", cwd=tmp_path)
    for text in (
        *("3 queries", "rating from 'rating'", "Other columns: user", "2026-01-01 00:00 to 2026-01-03 00:00"),
        *("1 row out of order", "1  33.3%  a correction", "Duplicate inputs: 1", "Duplicate ids: 1"),
        *(
            "'open?': log.csv, line 3, line 4",
            "its input is empty: log.csv, line 6",
            "header: log.csv, line 1",
        ),
    ):
        assert text in result.stdout
    assert "Warning" not in result.stdout
    assert result.returncode == 2 and "log.csv, line 7 (id 5): the numbers in 'rating'" in result.stderr


def test_inspect_leads_to_each_column_that_has_an_unusual_name(tmp_path):
    (tmp_path / "log.csv").write_text("Logged On;What they wrote;Routed To\n2026-01-01;Hello;sales\n")
    refused = evolvesim("inspect", "log.csv", cwd=tmp_path).stderr
    assert "'Logged On;What they wrote;Routed To'" in refused and "data.columns.input=" in refused
    hints = evolvesim("inspect", "log.csv", "data.columns.input=What they wrote", cwd=tmp_path).stdout
    assert "data.columns.answer=" in hints and "data.columns.time=" in hints
