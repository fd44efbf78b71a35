"""A random Llama of a given size, and rows of random tokens for it."""

import json
from random import Random

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM

from strategies import Example
from tests.support.tiny import byte_tokenizer

SIZES = {
    "tiny": (128, 18),
    "30M": (384, 3),
    "300M": (1280, 11),
    "700M": (2048, 11),
    "1B": (2048, 18),
    "7B": (4096, 32),
}
"""The width and the number of blocks."""
VOCABULARY, PROMPT, ANSWER = 32_000, 224, 32


def write_llama(size, folder):
    """Write it in bf16, a tensor a file, so that it need not fit in memory."""
    (width, blocks), tokenizer = SIZES[size], byte_tokenizer()
    shape = {"hidden_size": width, "intermediate_size": width * 43 // 16, "num_hidden_layers": blocks}
    config = LlamaConfig(vocab_size=VOCABULARY, num_attention_heads=width // 128, dtype="bfloat16", **shape)
    with torch.device("meta"):
        skeleton = LlamaForCausalLM(config)
    config.architectures = [type(skeleton).__name__]
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    files = {name: f"model-{number}.safetensors" for number, name in enumerate(skeleton.state_dict())}
    for name, empty in skeleton.state_dict().items():
        values = torch.randn(empty.shape) * 0.02 if empty.dim() > 1 else torch.ones(empty.shape)
        save_file({name: values.bfloat16()}, folder / files[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


def random_rows(count, seed=0):
    rng = Random(seed)
    return [
        Example(*(tuple(rng.choices(range(VOCABULARY), k=length)) for length in (PROMPT, ANSWER)), ())
        for _ in range(count)
    ]
