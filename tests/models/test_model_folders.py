"""It is the user's own model that answers, and that is exported."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, GenerationConfig

from sim.core.errors import InputError
from sim.models.base import Prompt
from strategies import Example, Query
from tests.support.families import write_with_own_code
from tests.support.tiny import dialogue_task_of, examples, export, task_of, trained_on, with_beams


@pytest.fixture
def copy_of(models, tmp_path):
    return lambda name: shutil.copytree(models / name, tmp_path / name)


def change_generation(folder, **settings):
    own = GenerationConfig.from_pretrained(folder)
    own.update(**settings)
    own.save_pretrained(folder)


def change_tokenizer(folder, change):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    change(tokenizer)
    tokenizer.save_pretrained(folder)


def taught(task, question, text):
    """A model that answers `question` by writing `text`, and the prompt that asks it."""
    targets = tuple(task.pretrained.tokenizer.encode(text, add_special_tokens=False))
    row = Example(task.encode_query(Query(question, "tea")), targets, ())
    return trained_on(task, [row], lr=0.02, steps=80, clip=1.0), row.inputs


@pytest.mark.parametrize(("name", "opened"), [("t5", task_of), ("chat", task_of), ("gpt2", dialogue_task_of)])
@pytest.mark.parametrize("renamed", [slice(None), slice(2, 3)], ids=["all", "one"])
def test_tensors_that_do_not_load_are_named(copy_of, name, opened, renamed):
    file = copy_of(name) / "model.safetensors"
    tensors = load_file(file)
    for key in sorted(tensors)[renamed]:
        tensors[f"_orig_mod.{key}"] = tensors.pop(key)
    save_file(tensors, file, {"format": "pt"})
    with pytest.raises(InputError, match=r"lack \d+ of the model's tensors, such as \w.*such as _orig_mod"):
        opened(file.parent)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("transformer.h.2.ln_1.weight", 1.0, "has no place for"),
        ("transformer.h.0.attn.c_attn.lora_A.weight", 1.0, "has no place for"),
        ("transformer.h.0.ln_1.weight", torch.nan, "is not finite"),
    ],
)
def test_a_tensor_that_would_be_ignored_or_is_no_number_is_named(copy_of, name, value, message):
    file = copy_of("gpt2") / "model.safetensors"
    save_file(load_file(file) | {name: torch.full([15], value)}, file, {"format": "pt"})
    with pytest.raises(InputError, match=message) as raised:
        task_of(file.parent)
    assert name in str(raised.value)


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "chat"])
def test_a_missing_tokenizer_is_named(copy_of, name):
    for file in (folder := copy_of(name)).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match=r"no tokenizer files|Cannot load the tokenizer"):
        task_of(folder)


def test_a_models_own_code_runs_only_if_it_is_trusted(models, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "yes")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("CODE_RAN", str(ran := tmp_path / "ran"))
    folder = write_with_own_code(models / "chat", tmp_path / "own")
    with pytest.raises(InputError, match=r"code of its own.*model\.trust_remote_code=true"):
        task_of(folder)
    assert not ran.exists()
    export(task_of(folder, trust_remote_code=True), tmp_path / "out")
    assert (
        type(task_of(tmp_path / "out", trust_remote_code=True).pretrained.load_model()).__name__ == "OwnModel"
    )
    assert ran.exists()


@pytest.mark.parametrize("name", ["t5", "chat"])
def test_a_padding_token_needs_no_embedding_and_a_word_does(copy_of, models, name):
    def answers(task):
        return task.predict(
            task.pretrained.load_model(), [row.inputs for row in examples(task, "upstream", 3)]
        )

    change_tokenizer(folder := copy_of(name), lambda own: own.add_special_tokens({"pad_token": "[PAD]"}))
    assert answers(task_of(folder)) == answers(task_of(models / name))
    change_tokenizer(folder, lambda own: own.add_tokens(["zeppelin"]))
    with pytest.raises(InputError, match="no embedding for, such as 'zeppelin'"):
        task_of(folder)


@pytest.mark.parametrize(("name", "stop"), [("chat", "<|user|>"), ("gpt2", "."), ("t5", "?")])
def test_a_model_stops_at_its_own_tokens(copy_of, name, stop):
    tokenizer = AutoTokenizer.from_pretrained(folder := copy_of(name))
    change_generation(folder, eos_token_id=[tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids(stop)])
    task = task_of(folder, max_answer_tokens=12)
    model, prompt = taught(task, "who?", f"ada{stop} golf golf")
    for each, weights in ((task, model), with_beams(task, model, 2)):
        assert each.predict(weights, [prompt]) == ["ada"]


def test_a_turn_that_the_next_one_ends_is_trained_to_end_so(copy_of):
    folder = copy_of("chat")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    change_generation(
        folder, eos_token_id=AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("<|user|>")
    )
    task = task_of(folder)
    assert task.pretrained.tokenizer.decode(task.pretrained.answer_ids("oslo")) == "oslo<|user|>"


def test_an_answer_may_open_with_line_breaks(models):
    task = task_of(models / "gpt2", max_answer_tokens=12)
    model, prompt = taught(task, "who?", "\n\n ada\n golf golf")
    for each, weights in ((task, model), with_beams(task, model, 2)):
        assert each.predict(weights, [prompt]) == ["ada"]
        assert (
            each.pretrained.abstention_margins(weights, [Prompt(prompt)], each.judge.abstains)[0].other
            == "ada"
        )


@pytest.mark.parametrize("own", [None, 90])
@pytest.mark.parametrize(("name", "opened"), [("t5", task_of), ("chat", task_of), ("gpt2", dialogue_task_of)])
def test_an_exported_model_keeps_its_own_length_limit(copy_of, tmp_path, name, opened, own):
    change_generation(folder := copy_of(name), max_new_tokens=own)
    export(opened(folder), tmp_path / "out")
    assert GenerationConfig.from_pretrained(tmp_path / "out").max_new_tokens == own


def test_an_exported_model_writes_past_the_simulations_limit(models, tmp_path):
    task, text = (
        task_of(models / "gpt2"),
        " ada keeps cats.\n ben plays golf.\n eli lives in oslo.\n fay drinks tea.\n gus wears red",
    )
    model, prompt = taught(task, "who?", text + task.pretrained.tokenizer.eos_token)
    task.pretrained.save_model(model, tmp_path)
    written = task.pretrained.model_class.from_pretrained(tmp_path).generate(torch.tensor([prompt]))[
        0, len(prompt) :
    ]
    assert len(written) > 21
    assert task.pretrained.tokenizer.decode(written, skip_special_tokens=True) == text


@pytest.mark.parametrize(
    ("answers", "flaw"),
    [
        (["tea"], None),
        ([], None),
        (["tea " * 6], "too_long"),
        (["ada Žižek"], "unspellable"),
        (["tea }"], "unspellable"),
        (["Žižek", "tea " * 6, "tea"], None),
    ],
)
@pytest.mark.parametrize("scorer", ["squad", "strict"])
def test_a_target_is_whole_or_is_not_learned(task, answers, flaw, scorer):
    row = task.example(Query("who?", "tea"), answers, scorer)
    assert task.untrainable_reason(answers, scorer) == flaw
    assert (
        flaw or task.pretrained.tokenizer.decode(row.targets) == f"{(answers or ['unanswerable'])[-1]} </s>"
    )
