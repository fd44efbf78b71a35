"""The demo's f_0: a tiny T5 that learns the generated upstream data once, and is then kept."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

from cluster.config import ClusterConfig, UpdateConfig
from cluster.handles import Handle
from cluster.rank import Rank
from sim.config.schema import ModelConfig
from sim.core.errors import require_cache
from sim.core.files import cache_path
from sim.core.hashing import digest
from sim.data.sources import fingerprint
from sim.models.logs import quieten_libraries
from sim.tasks.base import Task
from sim.tasks.model_cache import train_once
from sim.tasks.qa import generated

SHAPE = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4, "dropout_rate": 0.0}
TRAINING = UpdateConfig(lr=2e-3, epochs=6, batch_size=64)


@cache
def _training_fingerprint() -> str:
    return fingerprint(generated.records("upstream"))


def cache_folder(config: ModelConfig) -> Path:
    """Return the model's folder, named after all that shapes it so that a stale one is never used."""
    inputs = [
        SHAPE,
        TRAINING.model_dump(exclude_defaults=True),
        _training_fingerprint(),
        generated.vocabulary(),
        config.prompt,
        config.abstention,
    ]
    return cache_path(f"demo-{digest(*inputs)}")


def check_cache(config: ModelConfig) -> None:
    """Raise if the model has yet to be trained, and could not be kept."""
    folder = cache_folder(config)
    with suppress(PermissionError):
        if folder.exists():
            return
    require_cache(folder.parent, "XDG_CACHE_HOME")


def write_untrained(config: ModelConfig, folder: Path, shape: dict[str, Any] = SHAPE) -> ModelConfig:
    """Write a random model that knows the generated words, and return `config` pointed at it."""
    quieten_libraries()
    prompt = config.prompt.format(question="", context="")
    words = re.findall(r"\w+|[^\w\s]+", f"{prompt} {config.abstention}".lower())
    tokenizer = word_tokenizer([*generated.vocabulary(), *words])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = T5ForConditionalGeneration(
            T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **shape)
        )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return config.model_copy(update={"name": str(folder)})


def word_tokenizer(words: Sequence[str]) -> Any:
    """Return a lower-casing tokenizer with one token for each of `words`."""
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(["<pad>", "</s>", "<unk>", *words]))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )


def train(task: Task, ranks: Handle[Rank], progress: Callable[[float, float], None]) -> None:
    """Fill the task's `cache_folder`, unless another process has by now."""
    config = task.config.model
    plain = ModelConfig(name=config.name, prompt=config.prompt, abstention=config.abstention)
    train_once(
        cache_folder(config),
        lambda scratch: task.opened(write_untrained(plain, scratch)),
        generated.records("upstream"),
        (TRAINING, ClusterConfig(pass_tokens=4096)),
        ranks,
        progress,
    )
