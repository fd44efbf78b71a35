"""Opening the model that `model.*` names, checked as far as that is possible without running the model."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoTokenizer,
)
from transformers.utils import ADAPTER_CONFIG_NAME, cached_file

import sim.models.refitted  # noqa: F401  It lets transformers open a model that `refit` made.
from cluster.errors import TrainingError
from cluster.folders import Folder
from sim.config.schema import DEMO_MODEL, ModelConfig
from sim.core.errors import InputError, require_cache
from sim.models.anatomy import dropout_settings, usable_positions
from sim.models.causal import CausalGenerator
from sim.models.chat import pin_template
from sim.models.exports import variant_in
from sim.models.generator import Generator
from sim.models.pretrained import ModelFiles, Pretrained
from sim.models.seq2seq import Seq2SeqGenerator
from sim.models.t5 import T5Generator


def open_pretrained(
    config: ModelConfig, model_class: Any, new_layers: Sequence[str] = (), **architecture: Any
) -> Pretrained:
    """Open `model.name` for a task of your own, without keeping its weights in memory.

    Args:
        config: The `model` section of the config, which in a task is `self.config.model`.
        model_class: The class of transformers that loads it, such as `AutoModelForSequenceClassification`.
        new_layers: How the names of the weights begin that may be missing, and then start at random.
        **architecture: Changes to the settings in the model's config.json, such as `id2label`.

    Returns:
        The model, which has the `tokenizer`, and `batch(rows, model)` for padding.
    """
    pretrained = Pretrained(read_files(config, **architecture))
    pretrained.model_class = model_class
    pretrained.new_layers = tuple(new_layers)
    check_positions(pretrained, "max_input_tokens")
    check_weights(pretrained)
    return pretrained


def open_generator(config: ModelConfig) -> Generator:
    """Open `model.name` as a model that writes text."""
    files = read_files(config)
    architecture = files.architecture
    kind = type(files.architecture)
    generator: Generator
    remote_classes = getattr(architecture, "auto_map", {}) if config.trust_remote_code else {}
    if kind in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING or "AutoModelForSeq2SeqLM" in remote_classes:
        generator = (T5Generator if architecture.model_type == "t5" else Seq2SeqGenerator)(files)
        check_positions(generator, "max_input_tokens")
        check_positions(generator, "max_answer_tokens")
    elif (kind in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in remote_classes) and not (
        is_encoder_only(architecture) or architecture.is_encoder_decoder
    ):
        generator = CausalGenerator(files)
        check_positions(generator, "max_input_tokens", "max_answer_tokens")
    else:
        raise InputError(
            f"model.name={config.name} is a {architecture.model_type} model, which cannot write answers. "
            "A sequence-to-sequence or a decoder-only one is needed, such as T5, BART or GPT-2. "
            "To choose among labels, set task=classify."
        )
    if files.tokenizer.eos_token is None:
        raise InputError(f"The tokenizer of model.name={config.name} has no token that ends a text.")
    in_use = [*generator.prompt_ids(config.prompt), *generator.answer_ids("")]
    check_embeddings(generator, check_weights(generator), in_use)
    return generator


def is_encoder_only(architecture: Any) -> bool:
    """Tell whether a model only reads, as BERT does."""
    writes = architecture.is_encoder_decoder or getattr(architecture, "is_decoder", False)
    return type(architecture) in MODEL_FOR_MASKED_LM_MAPPING and not writes


def read_architecture(config: ModelConfig, **settings: Any) -> Any:
    """Read the config.json of `model.name`, with `settings` changed."""
    return _load(AutoConfig, config, **settings)


def read_files(config: ModelConfig, **settings: Any) -> ModelFiles:
    """Read the tokenizer and the architecture of `model.name`, with `settings` changed in the latter."""
    if config.name == DEMO_MODEL:
        raise InputError("The demo's model is for task=qa. Give this task's model as model.name.")
    if config.endpoint:
        raise InputError(
            "This needs the model's weights, and model.endpoint gives none. An endpoint serves the tasks "
            "generate, qa and facts."
        )
    folder = _local_folder(config)
    architecture = read_architecture(config, **settings)
    if folder:
        revision = _content_hash(folder)
    else:  # The hub's cache names a folder after each commit.
        revision = Path(cached_file(config.name, "config.json", revision=config.revision)).parent.name
    if find_file(folder or config.name, revision, ADAPTER_CONFIG_NAME):
        raise _adapter_error(config)
    tokenizer = _load(AutoTokenizer, config.model_copy(update={"revision": revision}), "the tokenizer of ")
    # Without its files, transformers makes a tokenizer that has only special tokens and a space.
    if len(set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())) < 2:
        raise InputError(
            f"model.name={config.name} has no tokenizer files. Add them with its `save_pretrained`."
        )
    if not config.chat_template:
        tokenizer.chat_template = None
    if tokenizer.chat_template:
        pin_template(tokenizer, config.chat_date)
    _set_dropout(architecture, config.dropout)
    weights, variant = (Folder(folder), variant_in(folder)) if folder else (config.name, None)
    return ModelFiles(config, tokenizer, architecture, weights, revision, variant)


def find_file(source: Path | str, revision: str, name: str) -> Path | None:
    """Return a small file of a model's folder, or of that `revision` on the hub, if there is such a file."""
    if isinstance(source, Path):
        return source / name if (source / name).is_file() else None
    try:
        return Path(cached_file(source, name, revision=revision))
    except OSError:
        return None


def _adapter_error(config: ModelConfig) -> InputError:
    """transformers would put the adapter on the weights, although those may have it merged in already."""
    return InputError(
        f"model.name={config.name} holds a peft adapter ({ADAPTER_CONFIG_NAME}), and whole weights alone are "
        "needed. To start from the adapted model, merge the two with peft's `merge_and_unload` and save "
        "that in a new folder. If the weights beside the adapter are the ones to use, move its files away."
    )


def _load(kind: Any, config: ModelConfig, part: str = "", **settings: Any) -> Any:
    folder = _local_folder(config)
    settings |= {
        "revision": None if folder else config.revision,
        "trust_remote_code": config.trust_remote_code,
    }
    try:
        return kind.from_pretrained(str(folder or config.name), **settings)
    except Exception as error:
        if isinstance(error, OSError) and not folder:
            require_cache(Path(huggingface_hub.constants.HF_HUB_CACHE), "HF_HUB_CACHE")
        cause = str(error).partition("\n")[0]
        if "trust_remote_code=True" in str(error):
            cause = (
                "it comes with Python code of its own, which would run with your rights on every node. "
                "Read that code, and then set model.trust_remote_code=true."
            )
        raise InputError(f"Cannot load {part}model.name={config.name}: {cause}") from error


def check_weights(pretrained: Pretrained) -> int:
    """Refuse weights that do not load whole, and return how many tokens have an embedding."""
    try:
        with torch.random.fork_rng(devices=[]):
            model = pretrained.load_stored()
    except TrainingError as error:
        raise InputError(f"Cannot use model.name: {error}.") from error
    for name, tensor in model.named_parameters():
        if tensor.is_floating_point() and not tensor.detach().sum(dtype=torch.float32).isfinite():
            raise InputError(
                f"Cannot use model.name={pretrained.config.name}: its tensor {name} is not finite."
            )
    return model.get_input_embeddings().weight.shape[0]


def check_embeddings(pretrained: Pretrained, embedded: int, in_use: Sequence[int]) -> None:
    """Refuse a tokenizer with more than the `embedded` tokens. Of special ones, only those `in_use` count."""
    tokenizer = pretrained.tokenizer
    if tokenizer.pad_token_id is None or tokenizer.pad_token_id >= embedded:
        tokenizer.pad_token = tokenizer.eos_token  # Padding is masked, so any token will do.
    # No text of a user's becomes a special token.
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    special -= set(in_use)
    beyond = [
        text for text, token in tokenizer.get_vocab().items() if token >= embedded and token not in special
    ]
    if beyond:
        raise InputError(
            f"The tokenizer of model.name={pretrained.config.name} has tokens that the model has no "
            f"embedding for, such as {min(beyond)!r}. Resize its embeddings, or save it with its own "
            "tokenizer."
        )


def check_positions(pretrained: Pretrained, *limits: str) -> None:
    """Refuse `limits`, which are keys under `model`, if their sum is more than the model's positions."""
    positions = usable_positions(pretrained.architecture)
    tokens = sum(getattr(pretrained.config, key) for key in limits)
    if positions and tokens > positions:
        keys = " + ".join(f"model.{key}" for key in limits)
        raise InputError(f"{keys} is {tokens}, which is more than the model's {positions} positions.")


def _local_folder(config: ModelConfig) -> Path | None:
    """Return the folder of `model.name`, which may be the directory of a run, or None for a hub name."""
    path = Path(config.name)
    if not path.is_absolute():
        return None
    for folder in (path, path / "model"):
        if (folder / "config.json").is_file():
            return folder
    if (path / ADAPTER_CONFIG_NAME).is_file():
        raise _adapter_error(config)
    raise InputError(f"model.name={path} is not a folder with a model's config.json.")


def _content_hash(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def _set_dropout(architecture: Any, rate: float | None) -> None:
    for name, value in list(vars(architecture).items()):
        if name in architecture.sub_configs and value is not None:
            _set_dropout(value, rate)
        elif "layerdrop" in name:
            setattr(architecture, name, 0.0)  # Ranks that skipped different layers would wait for each other.
        elif rate is not None and name in dropout_settings(architecture):
            setattr(architecture, name, rate)
