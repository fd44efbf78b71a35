"""From `model.*` to a task, checked as far as that is possible without loading weights."""

import hashlib
from pathlib import Path
from typing import Any

from transformers import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer
from transformers.utils import cached_file

from cluster.shipping import Folder
from sim.config.schema import ModelConfig
from sim.errors import InputError
from sim.tasks.scoring import normalise
from sim.tasks.seq2seq import Seq2SeqQA


def open_task(config: ModelConfig) -> Seq2SeqQA:
    folder = _model_folder(Path(config.name)) if Path(config.name).is_absolute() else None
    source = str(folder or config.name)
    try:
        architecture, tokenizer = AutoConfig.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot load model.name={config.name}: {cause}") from error
    if type(architecture) not in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        raise InputError(
            f"model.name={config.name} is a {architecture.model_type} model. "
            "A sequence-to-sequence one is needed, such as T5 or BART."
        )
    positions = getattr(architecture, "max_position_embeddings", None)
    for key in ("max_input_tokens", "max_answer_tokens"):
        if positions and getattr(config, key) > positions:
            raise InputError(
                f"model.{key}={getattr(config, key)} is more than the model's {positions} positions."
            )
    _set_dropout(architecture, config.dropout)
    # The hub's cache names a folder after each commit.
    revision = _content_hash(folder) if folder else Path(cached_file(source, "config.json")).parent.name
    task = Seq2SeqQA(config, tokenizer, architecture, Folder(folder) if folder else source, revision)
    _check_abstention(task)
    return task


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
        elif rate is not None and "dropout" in name and isinstance(value, float):
            setattr(architecture, name, rate)


def _check_abstention(task: Seq2SeqQA) -> None:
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
