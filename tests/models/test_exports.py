"""What a model is stored with reaches the run and its export, or the model is refused at the start."""

import json
import shutil

import peft
import pytest
import torch
from tokenizers.processors import TemplateProcessing
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    MBartTokenizer,
    pipeline,
)

import sim
from sim.core.errors import InputError
from sim.core.samples import Unfinished
from sim.models.base import Prompt, Request
from sim.runtime.versions.export import save_version
from sim.runtime.versions.version import Version
from strategies import Example, Query
from tests.models.test_model_folders import change_generation, change_tokenizer
from tests.support import reference
from tests.support.families import GERMAN, write_family
from tests.support.tickets import KNOWN, classify_task, write_model
from tests.support.tiny import examples, export, task_of, trained_on
from tests.tasks.test_generate import generate_task

SWITCH = 24
LONGROPE = {
    "original_max_position_embeddings": SWITCH,
    "max_position_embeddings": 128,
    "initializer_range": 0.5,
    "rope_parameters": {
        **{"rope_type": "longrope", "rope_theta": 100.0, "original_max_position_embeddings": SWITCH},
        **{"short_factor": [1.0] * 8, "long_factor": [9.0] * 8},
    },
}


@pytest.fixture
def copy_of(models, tmp_path):
    return lambda name: shutil.copytree(models / name, tmp_path / name)


# Decoding


@pytest.mark.parametrize("name", ["t5", "chat"])
@pytest.mark.parametrize("limit", ["max_length", "max_new_tokens"])
def test_a_short_limit_of_f0_cuts_off_no_answer_of_the_run(copy_of, tmp_path, name, limit):
    change_generation(folder := copy_of(name), **{limit: 3})
    task = task_of(folder, max_answer_tokens=12)
    row = task.example(Query("who?", "tea"), ["ada keeps cats in oslo"])
    task.pretrained.save_model(trained_on(task, [row], lr=0.02, steps=80, clip=1.0), tmp_path / "out")
    written = task.pretrained.model_class.from_pretrained(tmp_path / "out").generate(
        torch.tensor([row.inputs])
    )
    assert tuple(written[0, -len(row.targets) :].tolist()) == row.targets


@pytest.mark.parametrize("opening", ["", "<|endoftext|> "])
def test_a_tokenizer_that_ends_each_text_leaves_the_exports_prompt_open(copy_of, tmp_path, opening):
    def end_each_text(tokenizer):
        tokenizer.bos_token, special = tokenizer.eos_token, [(tokenizer.eos_token, tokenizer.eos_token_id)]
        template = TemplateProcessing(f"{opening}$A <|endoftext|>", special_tokens=special)
        tokenizer.backend_tokenizer.post_processor = template

    change_tokenizer(folder := copy_of("gpt2"), end_each_text)
    export(task := generate_task(folder), tmp_path / "out")
    before, after = (AutoTokenizer.from_pretrained(path).encode("ada") for path in (folder, tmp_path / "out"))
    assert list(task.encode_query(Query("ada"))) == after == before[:-1]


def test_a_classifiers_export_cuts_a_text_where_the_run_did(tmp_path):
    task = classify_task(write_model(tmp_path / "f0", labels=KNOWN))
    export(task, tmp_path / "out")
    text = "invoice " * 15 + "refund " * 9
    cut = AutoTokenizer.from_pretrained(tmp_path / "out")(text, truncation=True)["input_ids"]
    assert cut == task.encode_query(Query(text))


@pytest.mark.slow
def test_smollm2s_export_gives_the_runs_answers_in_a_pipeline(tmp_path):
    task = generate_task("HuggingFaceTB/SmolLM2-135M-Instruct", **{"model.max_answer_tokens": 64})
    questions = ["What is the capital of Peru?", "Name one fruit."]
    version = Version.initial(task, "cpu", 999)
    wanted = [answer.text for answer, _ in version.answer(list(map(Query, questions)))]
    # An export would write on where the run was cut off, in a loop for up to 8,192 tokens.
    assert not any(isinstance(text, Unfinished) for text in wanted)
    save_version(version, (), tmp_path)
    chats = [[{"role": "user", "content": question}] for question in questions]
    replies = pipeline("text-generation", str(tmp_path / "model"))(chats)
    assert [reply["generated_text"][-1]["content"] for (reply,) in replies] == wanted


# Translation


@pytest.mark.parametrize("name", GERMAN)
def test_a_translator_is_trained_in_its_language_and_exported_with_it(tmp_path, name):
    folder = write_family(name, tmp_path / "f0")
    task, tokenizer = task_of(folder), AutoTokenizer.from_pretrained(folder)
    tokenizer.tgt_lang = GERMAN[name].strip("_")
    assert list(task.encode_answer("tea")) == tokenizer(text_target="tea")["input_ids"]
    assert task.untrainable_reason(["tea"], None) is None
    prompts, german = [task.encode_query(Query("who?", "tea"))], tokenizer.convert_tokens_to_ids(GERMAN[name])
    model = task.pretrained.load_to_serve("cpu")
    with torch.no_grad():
        assert task.pretrained.decode_tokens(model, task.pretrained.prefill(model, prompts))[0][0] == german
    export(task, tmp_path / "out")
    assert (
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "out").generate(torch.tensor(prompts))[0, 1]
        == german
    )


def test_the_language_may_stand_in_an_older_models_config_json(tmp_path):
    folder = write_family("NLLB", tmp_path / "f0")
    forced = {"forced_bos_token_id": GenerationConfig.from_pretrained(folder).forced_bos_token_id}
    (folder / "generation_config.json").unlink()
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | forced))
    export(task_of(folder), tmp_path / "out")
    assert GenerationConfig.from_pretrained(tmp_path / "out").to_dict().items() >= forced.items()


def test_a_language_that_starts_the_decoder_is_the_one_that_is_trained(tmp_path):
    """The first mBART names its language so. Its tokenizer would put the source's language there."""
    folder = write_family("mBART-50", tmp_path)
    pieces = sorted(AutoTokenizer.from_pretrained(folder).get_vocab().items(), key=lambda item: item[1])
    tokenizer = MBartTokenizer([(piece, -1.0) for piece, _ in pieces])
    tokenizer.save_pretrained(folder)
    german = tokenizer.convert_tokens_to_ids("de_DE")
    change_generation(folder, forced_bos_token_id=None, decoder_start_token_id=german)
    task = task_of(folder)
    row = task.example(Query("who?", "tea"), ["oslo"])
    (output,) = task.outputs(task.pretrained.load_model().eval(), [row], 0.0)
    tokenizer.tgt_lang = "de_DE"
    labels = tokenizer(text_target="oslo")["input_ids"]
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype="float32")
    wanted = reference.logits(model, Example(row.inputs, tuple(labels), ()))
    torch.testing.assert_close(output.logits, wanted[:-1])


def test_a_translator_that_names_no_language_is_refused(tmp_path):
    change_generation(folder := write_family("M2M100", tmp_path), forced_bos_token_id=None)
    with pytest.raises(InputError, match=r"names no language.*forced_bos_token_id"):
        task_of(folder)


# LongRoPE


@pytest.fixture(scope="module")
def longrope(tmp_path_factory):
    """Phi-3, with prompts that stay short, that pass the switch as they are answered, and that are long."""
    folder = write_family("Phi-3", tmp_path_factory.mktemp("phi"), **LONGROPE)
    task = task_of(folder)
    tokens = [token for row in examples(task, "upstream", 4) for token in row.inputs]
    lengths = (5, SWITCH + 9, SWITCH - 6, SWITCH - 4, SWITCH - 2, 12, SWITCH, SWITCH + 1)
    prompts = [tuple(tokens[start : start + length]) for start, length in enumerate(lengths)]
    return task, prompts, AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


def test_longrope_answers_each_prompt_of_a_batch_as_if_alone(one_rank, longrope):
    task, prompts, plain = longrope
    generator, served = task.pretrained, task.pretrained.load_to_serve("cpu")
    alone = [plain.generate(torch.tensor([ids]), max_new_tokens=6)[0, len(ids) :].tolist() for ids in prompts]
    wanted = list(map(generator.decode, alone))
    assert task.predict(served, prompts) == wanted
    assert generator.complete(served, [Request(Prompt(ids)) for ids in prompts], lockstep=True) == wanted
    assert [
        answer.text
        for answer in generator.abstention_margins(served, list(map(Prompt, prompts)), lambda _: False)
    ] == wanted


def test_longrope_trains_each_row_of_a_batch_as_if_alone(longrope):
    task, prompts, plain = longrope
    rows = [Example(prompt, (7,), ()) for prompt in prompts]
    for row, output in zip(rows, task.outputs(task.pretrained.load_model(), rows, 0.0), strict=True):
        wanted = plain(torch.tensor([row.inputs])).logits[0, -1:]
        torch.testing.assert_close(output.logits, wanted, atol=1e-3, rtol=1e-3)


# Folders that hold more than a model


@pytest.mark.parametrize("has_weights", [True, False], ids=["beside weights", "alone"])
def test_a_folder_with_an_adapter_is_refused_with_advice_that_works(copy_of, models, tmp_path, has_weights):
    folder = copy_of("chat") if has_weights else tmp_path / "adapter"
    base = AutoModelForCausalLM.from_pretrained(models / "chat")
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj"]))
    adapted.save_pretrained(folder)
    with pytest.raises(InputError, match=r"holds a peft adapter.*merge_and_unload"):
        task_of(folder)
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    AutoTokenizer.from_pretrained(models / "chat").save_pretrained(tmp_path / "merged")
    assert all(
        weights.requires_grad for weights in task_of(tmp_path / "merged").pretrained.load_model().parameters()
    )


@pytest.mark.parametrize("file", ["model_head.pkl", "config_setfit.json"])
def test_a_setfit_model_is_refused_as_a_classifier_and_serves_as_an_encoder(tmp_path, file):
    (write_model(tmp_path) / file).write_text("{}")
    with pytest.raises(InputError, match="is a SetFit model"):
        classify_task(tmp_path)
    assert sim.score("invoice", "refund", "similarity", model=str(tmp_path)) < 1


@pytest.mark.parametrize(("file", "message"), [("model_head.pkl", "SetFit"), ("adapter_config.json", "peft")])
def test_they_are_refused_from_the_hub_too(hub, tmp_path, file, message):
    (write_model(tmp_path / "f0") / file).write_text("{}")
    hub.push("acme/router", tmp_path / "f0", "main")
    with pytest.raises(InputError, match=message):
        classify_task("acme/router")


def test_the_adapter_of_a_run_that_began_with_another_run_finds_its_base(models, tmp_path):
    shutil.copytree(models / "chat", tmp_path / "first/model")
    save_version(Version.initial(task_of(tmp_path / "first", lora={"rank": 2}), "cpu", 99), (), tmp_path)
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    assert adapted.name_or_path == str(tmp_path / "first/model")
