"""A stored transformers model: loading it, adapting it and saving it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cluster.arithmetic import has_fast_bf16
from cluster.errors import TrainingError
from cluster.passes import MOST_PADDING, by_length
from cluster.shipping import Folder
from sim.config.schema import ModelConfig
from sim.core.files import follow_umask
from sim.models import lora
from sim.models.anatomy import BLOCK, place_of
from sim.models.editing import editing
from sim.models.logs import quieten_libraries
from strategies.responder import Edit

T = TypeVar("T")
Result = TypeVar("Result")
BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")

quieten_libraries()


@dataclass(frozen=True)
class ModelFiles:
    """What is read of a stored model without loading its weights."""

    config: ModelConfig
    tokenizer: Any
    architecture: Any
    weights: Folder | str
    """A folder, or a name on the hub."""
    revision: str
    variant: str | None = None
    """What transformers calls weights that are stored under another name than its usual one."""


class Pretrained:
    """f_0 as it travels to every actor: its tokenizer, and only the address of its weights."""

    model_class: Any
    """The class of transformers that loads it."""
    pads = True
    """Whether each row of a pass takes as much room as the longest."""
    most_padding = MOST_PADDING
    """The tokens of padding in a pass, beyond which another pass is cheaper."""
    new_layers: tuple[str, ...] = ()
    """How the names of the weights begin that the task adds, and that a stored model may therefore lack."""
    head: str | None = None
    """The name of the layer that trains at `update.head_lr`, and in full beside any adapters."""

    def __init__(self, files: ModelFiles) -> None:
        self.config, self.tokenizer, self.architecture = files.config, files.tokenizer, files.architecture
        self.weights, self.revision, self.variant = files.weights, files.revision, files.variant

    def prepare(self, model: Any) -> None:
        """Fit the model, as it was stored, to its use here."""

    def batch(self, rows: Sequence[Sequence[int]], model: Any, side: str = "right") -> dict[str, Tensor]:
        """Return rows of token ids as the padded `input_ids` and `attention_mask` that `model` takes."""
        return {
            "input_ids": padded(rows, self.tokenizer.pad_token_id, model, side),
            "attention_mask": padded([[1] * len(row) for row in rows], 0, model, side),
        }

    def autocast(self, model: Any) -> torch.autocast:
        """Return a block in which `model` computes in `model.precision`."""
        device = model.device.type
        return torch.autocast(device, torch.bfloat16, enabled=self.precision(device) == "bf16")

    @contextmanager
    def inferring(self, model: Any) -> Iterator[None]:
        """Compute in that precision, and without gradients, for the length of the block."""
        with torch.no_grad(), self.autocast(model):
            yield

    def in_batches(
        self,
        rows: Sequence[T],
        length: Callable[[T], int],
        tokens: int,
        compute: Callable[[list[T]], list[Result]],
    ) -> list[Result]:
        """Return a result for each row, in their order, computed in batches of like length."""
        results: dict[int, Result] = {}
        # Where padding costs little, large batches share their steps of decoding.
        for batch in by_length(
            list(map(length, rows)), tokens, None, self.most_padding if self.pads else tokens
        ):
            results.update(zip(batch, compute([rows[index] for index in batch]), strict=True))
        return [results[index] for index in range(len(rows))]

    def precision(self, device: str) -> str:
        """Return what `model.precision` comes to on this machine."""
        wanted = self.config.precision
        return wanted if wanted != "auto" else "bf16" if has_fast_bf16(device) else "fp32"

    def recompute_activations(self, model: Any) -> None:
        """Have `model` keep only each block's input for the backward pass."""
        if not model.supports_gradient_checkpointing:
            raise TrainingError(f"{self.config.name} does not support cluster.activation_checkpointing")
        model.activation_checkpointing_enable({"use_reentrant": False})

    def adapt(self, model: Any) -> None:
        """Give `model` its LoRA adapters."""
        lora.inject(model, self.config.lora)

    def measuring_fisher(self, model: Any) -> AbstractContextManager[None]:
        """Return a block in which f_0's gradient also reaches the first matrix of each LoRA adapter."""
        return lora.probing_first_matrices(model) if self.config.lora.rank else nullcontext()

    def editing(self, model: Any, depth: float, edit: Edit) -> AbstractContextManager[None]:
        """Return a block in which `edit` reads, and may replace, the output of one of `model`'s layers."""
        return editing(model, depth, edit)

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
        """Load f_0 in fp32 on the CPU, with the configured adapters if `adapted`."""
        # New heads and adapters start alike in every process, and in every run.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = self.load_stored(torch.float32)
            self.prepare(model)
            if adapted and self.config.lora.rank:
                self.adapt(model)
        if not self.config.train_embeddings:
            _freeze_embeddings(model)
        if self.config.train_layers:
            _freeze_all_but_last(model, self.config.train_layers)
        return model

    def load_to_serve(self, device: str, adapted: bool = True) -> Any:
        """Load f_0 onto `device`, ready to answer."""
        # Autocast casts a weight once a batch if it requires a gradient, and otherwise at each token.
        return self.load_model(adapted).to(device).eval().requires_grad_(True)

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        """Save `model`, with any adapters merged in, and its tokenizer."""
        self.as_stored(model).save_pretrained(folder, variant=variant)
        self.tokenizer.save_pretrained(folder)

    def as_stored(self, model: Any) -> Any:
        """Return `model` in the form that transformers alone loads. `model` itself stays as it is."""
        return lora.merged(model) if self.config.lora.rank else model

    def save_weights(self, weights: Mapping[str, Any], folder: Path) -> None:
        """Save f_0 with its trainable weights replaced by these tensors or arrays."""
        model = self.load_model().requires_grad_(False)
        for name, values in weights.items():
            model.get_parameter(name).copy_(torch.asarray(values, copy=True))
        self.save_model(model, folder)
        follow_umask(*folder.glob("*.safetensors"))

    def _opened(self) -> AbstractContextManager[Path | str]:
        return self.weights.opened() if isinstance(self.weights, Folder) else nullcontext(self.weights)


def _freeze_embeddings(model: Any) -> None:
    """Freeze the embeddings of tokens and positions, and the output layer, which is one read backwards."""
    for layer in model.modules():
        if isinstance(layer, nn.Embedding) or layer is model.get_output_embeddings():
            layer.requires_grad_(False)


def _freeze_all_but_last(model: Any, count: int) -> None:
    """Freeze the weights that come before the last `count` blocks."""
    blocks = {name: place_of(name).block for name, _ in model.named_parameters() if BLOCK.search(name)}
    trained = list(dict.fromkeys(blocks.values()))[-count:]
    for name, weights in model.named_parameters():
        if not trained or blocks.get(name) == trained[0]:
            return
        weights.requires_grad_(False)


def padded(rows: Sequence[Sequence[int]], padding: int, model: nn.Module, side: str = "right") -> Tensor:
    """Return `rows` as one tensor on the model's device, filled with `padding` on one `side`."""
    tensors = [torch.tensor(row) for row in rows]
    together = pad_sequence(tensors, batch_first=True, padding_value=padding, padding_side=side)
    return together.to(next(model.parameters()).device)
