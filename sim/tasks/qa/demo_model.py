"""The demo's f_0: a tiny T5 that learns the generated upstream data once, and is then kept."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

from cluster.config import ClusterConfig, UpdateConfig
from sim.config.schema import ModelConfig
from sim.core.errors import require_cache
from sim.core.files import cache_path
from sim.core.hashing import digest
from sim.core.samples import Sample
from sim.data.sources import fingerprint
from sim.models.logs import quieten_libraries
from sim.models.recipe import Recipe
from sim.tasks.qa import generated

SHAPE = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4, "dropout_rate": 0.0}
TRAINING = UpdateConfig(lr=2e-3, epochs=6, batch_size=64)


@cache
def _training_data() -> tuple[Sequence[Sample], str]:
    """Return the samples, and their hash."""
    samples = generated.records("upstream")
    return samples, fingerprint(samples)


def recipe(config: ModelConfig) -> Recipe:
    """Return how the model is made for this prompt and abstention. No other setting changes it."""
    samples, data = _training_data()
    settings = TRAINING.model_dump(exclude_defaults=True)
    hashed = digest(SHAPE, settings, data, generated.vocabulary(), config.prompt, config.abstention)
    return Recipe(
        name=f"demo-{hashed}",
        title="the demo's model",
        samples=samples,
        model=ModelConfig(name=config.name, prompt=config.prompt, abstention=config.abstention),
        update=TRAINING,
        cluster=ClusterConfig(pass_tokens=4096),
        initialise=_initialise,
    )


def cache_folder(config: ModelConfig) -> Path:
    """Return the folder of the trained model."""
    return recipe(config).folder


def stored(config: ModelConfig) -> ModelConfig:
    """Return `config` pointed at the trained model or, until that is there, at one with its tokenizer."""
    folder = cache_folder(config)
    with suppress(PermissionError):
        if folder.exists():
            return config.model_copy(update={"name": str(folder)})
    return _initialise(config)


def _initialise(config: ModelConfig) -> ModelConfig:
    folder = cache_path(f"untrained-{recipe(config).name}")
    require_cache(folder.parent, "XDG_CACHE_HOME")
    with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            write_untrained(config, Path(scratch, "model"))
            Path(scratch, "model").rename(folder)
    return config.model_copy(update={"name": str(folder)})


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
