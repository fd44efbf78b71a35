"""What every task does with a transformers model: loading it, adapting it and saving it."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from logging import getLogger
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig
from transformers.utils import logging

from cluster.arithmetic import has_fast_bf16
from cluster.errors import TrainingError
from cluster.passes import MOST_PADDING, by_length
from cluster.shipping import Folder
from sim.config.schema import ModelConfig
from sim.data.records import digest
from sim.results.directory import follow_umask
from sim.tasks import lora
from sim.tasks.scoring import Scorer
from strategies import Draft, Example, Output

T = TypeVar("T")
Result = TypeVar("Result")
BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
LONGEST_EXPORTED = 512
"""Tokens in a reply of an exported model that names no limit and no number of positions."""
OWN_LIMITS = ("max_new_tokens", "max_length", "stop_strings")
"""The generation settings that an exported model keeps from f_0, in place of the simulation's limit."""
logging.disable_progress_bar()  # They would only fill the log.
# `save_pretrained` imports DeepSpeed, which would warn a Python caller that this process has no GPU.
getLogger("DeepSpeed").addFilter(lambda record: "Setting accelerator to CPU" not in record.getMessage())


class ModelTask(ABC):
    """It travels to every actor, so it holds the tokenizer and only the address of the weights."""

    model_class: Any
    pads = True
    new_layers: tuple[str, ...] = ()
    """How the names of the weights begin that the task adds, and that a stored model may therefore lack."""
    variant: str | None = None
    """What transformers calls weights that are stored under another name than its usual one."""

    def __init__(
        self, config: ModelConfig, tokenizer: Any, architecture: Any, weights: Folder | str, revision: str
    ) -> None:
        self.config, self.tokenizer, self.architecture = config, tokenizer, architecture
        self.weights, self.revision = weights, revision
        self.own_generation = self._read_generation_settings()
        """Those that the model was stored with."""
        self.fingerprint = digest(type(self).__name__, revision, config.model_dump(exclude={"name"}))

    @abstractmethod
    def length(self, row: Example) -> int: ...

    @abstractmethod
    def _outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]: ...

    @abstractmethod
    def correct(self, model: Any, rows: Sequence[Example], lockstep: bool) -> list[bool]: ...

    @abstractmethod
    def answer(self, model: Any, queries: Sequence[Any], batch_tokens: int) -> list[tuple[Any, float]]:
        """What the server gives back for each of the simulator's queries, and the seconds of its batch."""

    @abstractmethod
    def lesson(self, query: Any, answers: Sequence[str], scorer: Scorer) -> Example:
        """What the ranks get for a query and its feedback."""

    @abstractmethod
    def prepare(self, model: Any) -> None:
        """Fit the model, as it was stored, to the task."""

    def can_learn(self, row: Example) -> bool:
        """Tell whether the target of `row` is a right answer, whole, that the model could write."""
        return True

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        with self._in_precision(model):
            return self._outputs(model, rows, label_smoothing)

    def drafts(
        self, first: Any, rows: Sequence[Example], probe: str | None, batch_tokens: int
    ) -> list[Draft]:
        raise TrainingError("`drafts` is for question answering")

    def in_batches(
        self,
        rows: Sequence[T],
        length: Callable[[T], int],
        tokens: int,
        compute: Callable[[list[T]], list[Result]],
    ) -> list[Result]:
        """A result for each row, in their order, computed in batches of like length."""
        results: dict[int, Result] = {}
        # Where padding costs little, large batches share their steps of decoding.
        for batch in by_length(list(map(length, rows)), tokens, None, MOST_PADDING if self.pads else tokens):
            results.update(zip(batch, compute([rows[index] for index in batch]), strict=True))
        return [results[index] for index in range(len(rows))]

    def precision(self, device: str) -> str:
        """What `model.precision` comes to on this machine."""
        wanted = self.config.precision
        return wanted if wanted != "auto" else "bf16" if has_fast_bf16(device) else "fp32"

    def recompute_activations(self, model: Any) -> None:
        if not model.supports_gradient_checkpointing:
            raise TrainingError(f"{self.config.name} does not support cluster.activation_checkpointing")
        model.activation_checkpointing_enable({"use_reentrant": False})

    def adapt(self, model: Any) -> None:
        lora.inject(model, self.config.lora)

    def measuring_fisher(self, model: Any) -> AbstractContextManager[None]:
        return lora.probing_first_matrices(model) if self.config.lora.rank else nullcontext()

    def share(self) -> None:
        """Let every node of the running cluster reach the weights."""
        if isinstance(self.weights, Folder):
            self.weights.share()

    def load_stored(self, dtype: torch.dtype | str = "auto") -> Any:
        """Load the model as it was stored. transformers alone would fill in missing weights at random."""
        settings = {"config": deepcopy(self.architecture), "dtype": dtype, "variant": self.variant}
        try:
            with self._opened() as source:
                model, found = self.model_class.from_pretrained(source, **settings, output_loading_info=True)
        except Exception as error:
            raise TrainingError(f"the weights of {self.config.name} do not load: {error}") from error
        unused = sorted(found["unexpected_keys"])
        if missing := sorted(name for name in found["missing_keys"] if not name.startswith(self.new_layers)):
            raise TrainingError(
                f"the weights of {self.config.name} lack {len(missing)} of the model's tensors, such as "
                f"{', '.join(missing[:3])}" + (f". They have others, such as {unused[0]}" if unused else "")
            )
        # Another head may be left over, but not an adapter or a further block.
        own = {BLOCK_NUMBER.sub("", name) for name in model.state_dict()}
        if unused := [name for name in unused if "lora_" in name or BLOCK_NUMBER.sub("", name) in own]:
            raise TrainingError(
                f"the weights of {self.config.name} have tensors that its config.json has no place for, "
                f"such as {unused[0]}"
            )
        return model

    def load_model(self, adapted: bool = True) -> Any:
        # New heads and adapters start alike in every process, and in every run.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = self.load_stored(torch.float32)
            self.prepare(model)
            if adapted and self.config.lora.rank:
                self.adapt(model)
        if not self.config.train_embeddings:
            _freeze_embeddings(model)
        return model

    def load_to_serve(self, device: str, adapted: bool = True) -> Any:
        # Autocast casts a weight once a batch if it requires a gradient, and otherwise at each token.
        return self.load_model(adapted).to(device).eval().requires_grad_(True)

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        (lora.merged(model) if self.config.lora.rank else model).save_pretrained(folder, variant=variant)
        settings = deepcopy(model.generation_config)
        for name in OWN_LIMITS:
            setattr(settings, name, getattr(self.own_generation, name))
        if not (settings.max_new_tokens or settings.max_length):  # transformers would stop at 20 tokens.
            settings.max_length = getattr(self.architecture, "max_position_embeddings", LONGEST_EXPORTED)
        settings.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def save_weights(self, weights: Mapping[str, Any], folder: Path) -> None:
        """Save f_0 with its trainable weights replaced by these tensors or arrays."""
        model = self.load_model().requires_grad_(False)
        for name, values in weights.items():
            model.get_parameter(name).copy_(torch.asarray(values, copy=True))
        self.save_model(model, folder)
        follow_umask(*folder.glob("*.safetensors"))

    def _read_generation_settings(self) -> Any:
        with self._opened() as source:
            try:
                return GenerationConfig.from_pretrained(source)
            except OSError:  # Older models keep them with their architecture.
                return GenerationConfig.from_model_config(self.architecture)

    def _opened(self) -> AbstractContextManager[Path | str]:
        return self.weights.opened() if isinstance(self.weights, Folder) else nullcontext(self.weights)

    def _in_precision(self, model: Any) -> torch.autocast:
        device = model.device.type
        return torch.autocast(device, torch.bfloat16, enabled=self.precision(device) == "bf16")


def _freeze_embeddings(model: Any) -> None:
    """Those of tokens and of positions, and the output layer, which is an embedding read backwards."""
    for layer in model.modules():
        if isinstance(layer, nn.Embedding) or layer is model.get_output_embeddings():
            layer.requires_grad_(False)


def padded(rows: Sequence[Sequence[int]], padding: int, model: nn.Module, side: str = "right") -> Tensor:
    tensors = [torch.tensor(row) for row in rows]
    together = pad_sequence(tensors, batch_first=True, padding_value=padding, padding_side=side)
    return together.to(next(model.parameters()).device)


def timed(compute: Callable[[list[T]], list[Result]]) -> Callable[[list[T]], list[tuple[Result, float]]]:
    def with_seconds(batch: list[T]) -> list[tuple[Result, float]]:
        started = time.perf_counter()
        results = compute(batch)
        seconds = time.perf_counter() - started
        return [(result, seconds) for result in results]

    return with_seconds
