"""Tiny random models, and examples for them."""

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from sim.config.schema import Config, ModelConfig
from sim.resolve import components
from sim.tasks.dialogue.task import Dialogue
from sim.tasks.qa import generated
from sim.tasks.qa.demo_model import word_tokenizer, write_untrained
from strategies import Example, Query

# Odd sizes, so that tensors do not divide evenly among ranks.
T5_SHAPE = {"d_model": 15, "d_kv": 5, "d_ff": 17, "num_layers": 1, "num_heads": 3, "dropout_rate": 0.0}
LIMITS = {"max_input_tokens": 64, "max_answer_tokens": 6}
CHOICE_WEIGHT = 0.7
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def trained_on(task, rows, lr, steps, clip=None):
    """The task's model after plain Adam on all of `rows` at once, for tests that are not about training."""
    model = task.pretrained.load_model()
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.cat([output.token_losses for output in task.outputs(model, rows, 0.0)]).mean().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
    return model.eval()


def export(task, folder, weights=None):
    """Save f_0 with these weights in place of its own."""
    task.pretrained.save_model(task.pretrained.load_with((weights or {}).items()), folder)


def with_beams(task, model, beams):
    """The same task and weights, set to search with this many beams."""
    task = task.opened(task.config.model.model_copy(update={"beams": beams}))
    searching = task.pretrained.load_model().eval()
    searching.load_state_dict(model.state_dict())
    return task, searching


def write_t5(folder):
    write_untrained(ModelConfig(name="demo"), folder, T5_SHAPE)
    # On a wholly random model all gradients agree, and no rule about conflict would ever act.
    task = task_of(folder)
    rows = examples(task, "upstream_test", 24) + examples(task, "evolving", 40)[20:]
    task.pretrained.save_model(trained_on(task, rows, lr=0.03, steps=25), folder)
    return folder


def write_bart(folder):
    tokenizer = word_tokenizer([*generated.vocabulary(), "question", "context", ":", "unanswerable"])
    sizes = {"layers": 1, "attention_heads": 3, "ffn_dim": 17}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1, "decoder_start_token_id": 1}
    config = BartConfig(
        vocab_size=len(tokenizer),
        d_model=15,
        max_position_embeddings=65,
        dropout=0.0,
        init_std=0.3,
        **sides,
        **tokens,
    )
    torch.manual_seed(0)
    BartForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def byte_tokenizer(*special):
    """As GPT-2's, it keeps spaces and line breaks and has no token for padding."""
    texts = [
        f"question: {row.question} context: {row.context}" for row in generated.records("upstream")[:200]
    ]
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        [*texts, *["unanswerable unanswerable\nanswer:"] * 99], 600, show_progress=False
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<|endoftext|>")
    tokenizer.add_tokens(list(special), special_tokens=True)
    return tokenizer


def write_gpt2(folder):
    tokenizer = byte_tokenizer()
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    shape = {"n_embd": 15, "n_layer": 2, "n_head": 3, "n_positions": 100, "initializer_range": 0.2}
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **shape, **ends)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_chat_model(folder):
    tokenizer = byte_tokenizer("<|user|>", "<|assistant|>", "<|stop|>")
    tokenizer.chat_template = TEMPLATE
    shape = {"hidden_size": 18, "intermediate_size": 17, "num_hidden_layers": 1, "num_attention_heads": 3}
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **shape)).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)
    return folder


def write_all(folder):
    for name, write in {
        "t5": write_t5,
        "bart": write_bart,
        "gpt2": write_gpt2,
        "chat": write_chat_model,
    }.items():
        write(folder / name)
    return folder


def task_of(folder, with_responders=False, **settings):
    """The QA task, opened. `settings` are keys under `model`."""
    model = ModelConfig(name=str(folder), **LIMITS | {"dropout": 0.0} | settings)
    return components.task_of(Config(model=model)).opened(with_responders=with_responders)


def dialogue_task_of(folder, **settings):
    model = ModelConfig(name=str(folder), **LIMITS | {"dropout": 0.0, "max_answer_tokens": 24} | settings)
    config = Config(task="dialogue", model=model, dialogue={"choice_weight": CHOICE_WEIGHT})
    return components.task_of(config).opened()


def dialogue_examples(task, source, count):
    """Web pages if `source` is upstream, and otherwise turns with one to three distractors."""
    gpt2, records = task.pretrained, generated.records(source)[: count + 3]
    if source == "upstream":
        return [
            Example((gpt2.end,), gpt2.text_ids(row.context)[: 5 + n], ())
            for n, row in enumerate(records[:count])
        ]
    replies = [(*gpt2.text_ids(row.context)[: 2 + n % 4], gpt2.end) for n, row in enumerate(records)]
    return [
        Example(
            (gpt2.end, gpt2.partner, *gpt2.text_ids(records[n].question + " tea" * n), gpt2.speaker),
            replies[n],
            ("",),
            tuple(replies[n + 1 : n + 2 + n % 3]),
        )
        for n in range(count)
    ]


def examples(task, source, count):
    """Inputs and targets of uneven length."""
    if isinstance(task, Dialogue):
        return dialogue_examples(task, source, count)
    return [
        task.example(
            Query(record.question, record.context + " ada keeps cats." * (index % 3)),
            [answer + " tea" * (index % 3) for answer in record.answers],
        )
        for index, record in enumerate(generated.records(source)[:count])
    ]
