"""Each popular family trains, writes and is exported as transformers alone would have it."""

import re
import shutil

import peft
import pytest
import torch
from transformers import AutoTokenizer, GenerationConfig, pipeline

from sim.models.base import Prompt
from sim.runtime.versions.export import save_version
from sim.runtime.versions.version import Version
from strategies import Episode, Query
from tests.support import reference
from tests.support.command import ROOT
from tests.support.families import FAMILIES, write_family
from tests.support.ranks import trainer_of, weights_of
from tests.support.scenarios import SGD, Scenario
from tests.support.tiny import examples, task_of

QUICK = ("Qwen3-MoE", "Gemma 4", "mT5", "T5Gemma")
FINETUNE = Scenario("finetune", SGD.model_copy(update={"lr": 0.1}))


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in FAMILIES],
)
def folder(request, tmp_path_factory):
    return write_family(request.param, tmp_path_factory.mktemp("family"))


def plain(task, folder):
    return task.pretrained.model_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def generated(model, folder, prompts):
    """What `generate` answers with no options, to texts or chats that the folder's tokenizer encodes."""
    tokenizer, answers = AutoTokenizer.from_pretrained(folder), []
    for prompt in prompts:
        if isinstance(prompt, str):
            written = model.generate(**tokenizer(prompt, return_tensors="pt"))[0]
        else:
            inputs = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
            written = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
        answers.append(tokenizer.decode(written, skip_special_tokens=True).strip())
    return answers


def logits_of(model, rows):
    with torch.no_grad():
        return torch.cat([reference.logits(model.eval(), row) for row in rows])


@pytest.mark.parametrize(
    ("stage", "precision", "tolerance"), [(2, "fp32", 1e-4), (3, "fp32", 1e-4), (3, "bf16", 0.2)]
)
def test_its_gradient_is_that_of_one_row_at_a_time(one_rank, folder, stage, precision, tolerance):
    task = task_of(folder, precision=precision)
    learner, rows = trainer_of(FINETUNE, task, stage).learner, examples(task, "upstream", 4)
    found = torch.cat([whole.flatten() for _, whole in learner.layout.gather(learner.gradient(rows)._shard)])
    model = plain(task, folder)
    wanted = torch.cat(
        [part.flatten() for part in reference.gradients(model, reference.loss(model, rows, SGD))]
    )
    assert (found - wanted).norm() < tolerance * wanted.norm()


def test_it_asks_the_hub_for_no_kernels(folder, monkeypatch):
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: pytest.fail("It asked."))
    assert not task_of(folder).pretrained.load_model().train().eval().use_kernels


def test_it_writes_in_batches_what_generate_writes_alone(folder):
    task = task_of(folder)
    generator, prompts = task.pretrained, [row.inputs for row in examples(task, "upstream", 4)]
    model, served = plain(task, folder), generator.load_to_serve("cpu")
    limit = {"max_new_tokens": 6, "forced_eos_token_id": None}  # mBART would spend the last on its end.
    alone = [model.generate(torch.tensor([ids]), **limit)[0].tolist() for ids in prompts]
    starts = [1 if model.config.is_encoder_decoder else len(ids) for ids in prompts]
    wanted = [generator.decode(ids[start:]) for ids, start in zip(alone, starts, strict=True)]
    assert task.predict(served, prompts) == wanted
    assert [
        each.text
        for each in generator.abstention_margins(served, list(map(Prompt, prompts)), lambda _: False)
    ] == wanted


def test_bf16_answers_from_rounded_matrices_as_from_whole_ones(folder):
    task = task_of(folder, precision="bf16")
    rows, served = examples(task, "upstream", 3), task.pretrained.load_to_serve("cpu")
    assert any(weights.dtype == torch.bfloat16 for weights in served.parameters())
    rounded, whole = (
        task.drafts(model, rows, None, 999) for model in (served, task.pretrained.load_model().eval())
    )
    for own, other in zip(rounded, whole, strict=True):
        assert (own.features - other.features).norm() < 0.05 * other.features.norm()


@pytest.mark.parametrize("rank", [None, 2], ids=["whole", "lora"])
def test_its_export_is_the_model_that_was_trained(one_rank, folder, tmp_path, rank):
    task = task_of(folder, lora={"rank": rank})
    trainer, rows = trainer_of(FINETUNE, task), examples(task, "evolving", 6)
    trainer.update(Episode(1, rows, []))
    save_version(Version.initial(task, "cpu", 99), weights_of(trainer).items(), tmp_path)
    trained = logits_of(trainer.learner.model, rows)
    assert (trained - logits_of(plain(task, folder), rows)).abs().max() > 0.01
    exports = [plain(task, tmp_path / "model")]
    if rank:
        exports.append(peft.PeftModel.from_pretrained(plain(task, folder), tmp_path / "adapter"))
    for model in exports:
        torch.testing.assert_close(logits_of(model, rows), trained, atol=1e-3, rtol=1e-3)


def test_its_export_answers_as_the_run_did_with_no_options(folder, tmp_path):
    stored = GenerationConfig.from_pretrained(folder := shutil.copytree(folder, tmp_path / "f0"))
    stored.update(do_sample=True, temperature=2.0, repetition_penalty=2.0, max_new_tokens=6)
    stored.save_pretrained(folder)
    task = task_of(folder, lora={"rank": 2})
    version, queries = (
        Version.initial(task, "cpu", 99),
        [Query("who?", "tea"), Query("where?", "ada keeps cats")],
    )
    wanted = [answer.text for answer, _ in version.answer(queries)]
    save_version(version, (), tmp_path)
    prompts = [f"question: {query.question} context: {query.context}" for query in queries]
    is_chat = not task.pretrained.architecture.is_encoder_decoder
    inputs = [[{"role": "user", "content": prompt}] for prompt in prompts] if is_chat else prompts

    merged, adapter = tmp_path / "model", tmp_path / "adapter"
    assert generated(task.pretrained.model_class.from_pretrained(merged), merged, inputs) == wanted
    auto = peft.AutoPeftModelForCausalLM if is_chat else peft.AutoPeftModelForSeq2SeqLM
    settings = GenerationConfig.from_pretrained(adapter)
    adapted = auto.from_pretrained(adapter, generation_config=settings, dtype="float32")
    assert generated(adapted, adapter, inputs) == wanted
    if is_chat:  # transformers has no pipeline for the others.
        chats = pipeline("text-generation", str(merged))(inputs)
        assert [chat["generated_text"][-1]["content"].strip() for (chat,) in chats] == wanted


def test_the_docs_list_these_families():
    table = (ROOT / "docs/models.md").read_text().partition("## Families")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| ([A-Za-z][^|]*) \|", table, re.MULTILINE)[1:]
    assert sorted(name for cell in listed for name in cell.split(", ")) == sorted(FAMILIES)
