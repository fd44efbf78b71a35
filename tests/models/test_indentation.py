"""An answer whose first line is indented is trained, served and scored as written."""

import shutil

import pytest
from transformers import LlamaTokenizer, pipeline

from strategies import Query
from tests.support.tiny import TEMPLATE, trained_on
from tests.tasks.test_generate import generate_task

LIMIT = {"model.max_answer_tokens": 24}
BODIES = {"spaces": "    ada = 1\n    return ada", "a tab": "\tif tea:\n\n\t\tcats\nben"}


def with_sentencepiece(models, folder):
    """The chat model with a tokenizer like Llama 2's, which drops a text's first space as it decodes."""
    shutil.copytree(models / "chat", folder)
    pieces = ["<unk>", "<s>", "</s>", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = LlamaTokenizer({piece: number for number, piece in enumerate(pieces)}, merges=[])
    tokenizer.add_tokens(["<|user|>", "<|assistant|>", "<|stop|>"], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["chat", "gpt2", "sentencepiece"])
def test_it_is_learned_and_written_as_it_was_given(models, tmp_path, name):
    folder = with_sentencepiece(models, tmp_path / "f0") if name == "sentencepiece" else models / name
    task = generate_task(folder, **{"model.max_answer_tokens": 30, "model.max_input_tokens": 60})
    rows = [task.example(Query(question), [body]) for question, body in BODIES.items()]
    assert all(row.is_trainable for row in rows)
    model = trained_on(task, rows, lr=0.02, steps=150, clip=1.0)
    assert task.predict(model, [row.inputs for row in rows]) == list(BODIES.values())
    assert task.are_right([body.lstrip() for body in BODIES.values()], rows) == [False, False]

    task.pretrained.save_model(model, tmp_path / "out")
    prompt = "spaces" if name == "gpt2" else [{"role": "user", "content": "spaces"}]
    (reply,) = pipeline("text-generation", str(tmp_path / "out"))(prompt, return_full_text=False)
    assert reply["generated_text"].lstrip("\n") == BODIES["spaces"]


def test_a_model_that_cannot_write_it_is_not_taught_something_else(models):
    assert (
        generate_task(models / "t5", **LIMIT).untrainable_reason(["    ada\n    ben"], None) == "unspellable"
    )
    assert generate_task(models / "t5", **LIMIT).untrainable_reason(["ada\nben"], None) is None


def test_a_reply_that_is_cut_in_its_first_line_keeps_it(models):
    task = generate_task(models / "chat", **LIMIT)
    text, tokens = task.pretrained.clipped(BODIES["spaces"], 6)
    assert text.strip() and "\n" not in text and BODIES["spaces"].startswith(text) and tokens == 6
