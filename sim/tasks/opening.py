"""From `model.*` to a task, checked as far as that is possible without running the model."""

import hashlib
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
from transformers.utils import cached_file

from cluster.errors import TrainingError
from cluster.shipping import Folder
from sim.config.schema import DEMO_MODEL, ModelConfig
from sim.errors import InputError, require_cache
from sim.tasks.base import ModelTask
from sim.tasks.causal import CausalQA
from sim.tasks.dialogue import DialogueTask
from sim.tasks.qa import QA
from sim.tasks.scoring import normalise
from sim.tasks.seq2seq import Seq2SeqQA
from sim.tasks.t5 import T5QA
from sim.tasks.version import POLICY, variant_in


def open_task(config: ModelConfig, with_policy: bool = False) -> QA:
    """Open the model for question answering. Only a caller that applies a policy may ask `with_policy`."""
    tokenizer, architecture, weights, revision = _open(config, with_policy)
    kind = type(architecture)
    is_encoder = kind in MODEL_FOR_MASKED_LM_MAPPING and not getattr(architecture, "is_decoder", False)
    task: QA
    if kind in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        _check_positions(config, architecture, shared=False)
        task_class = T5QA if architecture.model_type == "t5" else Seq2SeqQA
        task = task_class(config, tokenizer, architecture, weights, revision)
    elif kind in MODEL_FOR_CAUSAL_LM_MAPPING and not (is_encoder or architecture.is_encoder_decoder):
        _check_positions(config, architecture, shared=True)
        task = CausalQA(config, tokenizer, architecture, weights, revision)
    else:
        raise InputError(
            f"model.name={config.name} is a {architecture.model_type} model, which cannot write answers. "
            "A sequence-to-sequence or a decoder-only one is needed, such as T5, BART or GPT-2."
        )
    if tokenizer.eos_token is None:
        raise InputError(f"The tokenizer of model.name={config.name} has no token that ends a text.")
    if isinstance(weights, Folder):
        task.variant = variant_in(weights.path)
    _check_embeddings(task, _check_weights(task))
    _check_abstention(task)
    return task


def open_dialogue_task(config: ModelConfig, choice_weight: float) -> DialogueTask:
    needed = "The dialogue task needs a GPT-2, such as distilbert/distilgpt2; see --config dialogue."
    if config.name == DEMO_MODEL:
        raise InputError(f"The demo's model is a t5 model. {needed}")
    tokenizer, architecture, weights, revision = _open(config)
    if architecture.model_type != "gpt2":
        raise InputError(f"model.name={config.name} is a {architecture.model_type} model. {needed}")
    _check_positions(config, architecture, shared=True)
    task = DialogueTask(config, tokenizer, architecture, weights, revision, choice_weight)
    _check_weights(task)
    return task


def _open(config: ModelConfig, with_policy: bool = False) -> tuple[Any, Any, Folder | str, str]:
    """The tokenizer, the architecture, the address of the weights, and their revision."""
    folder = _model_folder(Path(config.name)) if Path(config.name).is_absolute() else None
    source = str(folder or config.name)
    if folder and ((folder / POLICY).exists() or variant_in(folder)) and not with_policy:
        raise InputError(
            f"model.name={config.name} answers through a serving policy, and its weights alone would answer "
            "otherwise. Start from the model that its run started from; `evolvesim ask` can ask this one."
        )
    architecture = _load(AutoConfig, source, f"model.name={config.name}")
    tokenizer = _load(AutoTokenizer, source, f"the tokenizer of model.name={config.name}")
    # Without its files, transformers makes a tokenizer that has only special tokens and a space.
    if len(set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())) < 2:
        raise InputError(
            f"model.name={config.name} has no tokenizer files. Add them with its `save_pretrained`."
        )
    _set_dropout(architecture, config.dropout)
    # The hub's cache names a folder after each commit.
    revision = _content_hash(folder) if folder else Path(cached_file(source, "config.json")).parent.name
    return tokenizer, architecture, Folder(folder) if folder else source, revision


def _load(kind: Any, source: str, name: str) -> Any:
    try:
        return kind.from_pretrained(source)
    except Exception as error:
        if isinstance(error, OSError) and not Path(source).is_absolute():
            require_cache(Path(huggingface_hub.constants.HF_HUB_CACHE), "HF_HUB_CACHE")
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot load {name}: {cause}") from error


def _check_weights(task: ModelTask) -> int:
    """Refuse weights that do not load whole, and return how many tokens have an embedding."""
    try:
        with torch.random.fork_rng(devices=[]):
            model = task.load_stored()
    except TrainingError as error:
        raise InputError(f"Cannot use model.name: {error}.") from error
    for name, tensor in model.named_parameters():
        if tensor.is_floating_point() and not tensor.detach().sum(dtype=torch.float32).isfinite():
            raise InputError(f"Cannot use model.name={task.config.name}: its tensor {name} is not finite.")
    return model.get_input_embeddings().weight.shape[0]


def _check_embeddings(task: QA, embedded: int) -> None:
    tokenizer = task.tokenizer
    if tokenizer.pad_token_id is None or tokenizer.pad_token_id >= embedded:
        tokenizer.pad_token = tokenizer.eos_token  # Padding is masked, so any token will do.
    in_use = {*task.prompt_ids("", ""), *task.answer_ids("")}
    # No text of a user's becomes a special token.
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special} - in_use
    beyond = [
        text for text, token in tokenizer.get_vocab().items() if token >= embedded and token not in special
    ]
    if beyond:
        raise InputError(
            f"The tokenizer of model.name={task.config.name} has tokens that the model has no embedding for, "
            f"such as {min(beyond)!r}. Resize its embeddings, or save it with its own tokenizer."
        )


def _check_positions(config: ModelConfig, architecture: Any, shared: bool) -> None:
    """In a decoder-only model, the prompt and the answer have `shared` positions."""
    positions = getattr(architecture, "max_position_embeddings", None)
    limits = {f"model.{key}": getattr(config, key) for key in ("max_input_tokens", "max_answer_tokens")}
    for keys, tokens in ({" + ".join(limits): sum(limits.values())} if shared else limits).items():
        if positions and tokens > positions:
            raise InputError(f"{keys} is {tokens}, which is more than the model's {positions} positions.")


def _model_folder(path: Path) -> Path:
    """`path`, or the model inside it if it is the directory of a run."""
    for folder in (path, path / "model"):
        if (folder / "config.json").is_file():
            return folder
    raise InputError(f"model.name={path} is not a folder with a model's config.json.")


def _content_hash(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def _set_dropout(architecture: Any, rate: float | None) -> None:
    for name, value in list(vars(architecture).items()):
        if name in architecture.sub_configs:
            _set_dropout(value, rate)
        elif "layerdrop" in name:
            setattr(architecture, name, 0.0)  # Ranks that skipped different layers would wait for each other.
        elif rate is not None and ("dropout" in name or name.endswith("pdrop")) and isinstance(value, float):
            setattr(architecture, name, rate)


def _check_abstention(task: QA) -> None:
    abstention = task.config.abstention
    if not normalise(abstention):
        raise InputError(f"model.abstention={abstention!r} is empty without its punctuation and articles.")
    returned = task.decode(task.answer_ids(abstention))
    if not task.abstains(returned):
        raise InputError(
            f"model.abstention={abstention!r} comes back from the tokenizer as {returned!r}, so the model "
            "could never say it. Choose other words."
        )
    if not task.can_say(abstention):
        raise InputError(f"model.abstention={abstention!r} is longer than model.max_answer_tokens.")
