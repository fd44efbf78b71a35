"""A stored transformers model: loading it, adapting it and saving it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cluster.errors import ExplainedError, TrainingError
from cluster.folders import Folder
from cluster.process.arithmetic import has_fast_bf16
from cluster.training.passes import MOST_PADDING
from sim.config.schema import ModelConfig
from sim.core.files import follow_umask
from sim.models import longrope, lora
from sim.models.anatomy import BLOCK, has_dropout, place_of
from sim.models.base import Generation, LanguageModel, Request
from sim.models.editing import editing
from sim.models.exports import has_responders
from sim.models.logs import quieten_libraries
from sim.models.remote_code import RemoteCode
from sim.models.weights import (
    in_temporary_file,
    mapping_files,
    posing_as_fp32,
    rounded_by_autocast,
    share_or_move,
)
from strategies import Example, Output
from strategies.responder import Edit

MOST_PADDING_ON_GPU = 4096
"""A GPU wants fewer passes than a CPU, since small ones leave it idle."""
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


class Pretrained(LanguageModel):
    """A local model of transformers. It holds its tokenizer, and only the address of its weights.

    In its methods, `model` is a torch module that one of them has loaded.

    Args:
        files: What has been read of the stored model.
    """

    has_weights = True
    model_class: Any
    """The class of transformers that loads it."""
    peft_task: str | None = None
    """The `task_type` by which peft's `AutoPeftModelFor...` classes know it, if they do."""
    packs_on: tuple[str, ...] = ()
    """The kinds of device on which the rows of a pass are joined into one sequence, and not padded."""
    padding_on_cpu = MOST_PADDING
    """What `most_padding` returns for a CPU on which it does not pack."""
    new_layers: tuple[str, ...] = ()
    """How the names of the weights begin that the task adds, and that a stored model may therefore lack."""
    head: str | None = None
    """The name of the layer that trains at `update.head_lr`, and in full beside any adapters."""

    def __init__(self, files: ModelFiles) -> None:
        self._code = RemoteCode(files.tokenizer, files.architecture)  # First, to be unpickled first.
        super().__init__(files.config, files.revision)
        self.tokenizer = files.tokenizer
        self.architecture = files.architecture
        self.weights = files.weights
        self.variant = files.variant
        self.commit = None if isinstance(files.weights, Folder) else files.revision
        self.is_behind_responders = has_responders(files.weights)
        self.has_dropout = has_dropout(files.architecture)
        """Whether it drops activations in training, where each row must then get masks of its own."""
        self.rope_switch = longrope.switching_length(files.architecture)
        """The length beyond which LongRoPE rotates a row otherwise, or None for other models."""

    def generate(
        self, module: Any, requests: Sequence[Request], stream: bool = False, lockstep: bool = False
    ) -> Iterator[Generation]:
        raise NotImplementedError("a task must define predict, and one that does cannot sample replies")

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        """Make one teacher-forced pass over `rows`, and return each row's logits, losses and features."""
        raise NotImplementedError("a task must define outputs")

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        raise NotImplementedError("a task must define encode_answer")

    def prepare(self, model: Any) -> None:
        """Fit the model, as it was stored, to its use here."""

    def most_padding(self, device: str) -> int | None:
        kind = torch.device(device).type
        if kind in self.packs_on:
            return None
        return self.padding_on_cpu if kind == "cpu" else MOST_PADDING_ON_GPU

    def packs(self, model: Any) -> bool:
        """Tell whether a pass of `model` has its rows joined into one sequence, and not padded."""
        return self.most_padding(str(model.device)) is None

    def batch(self, rows: Sequence[Sequence[int]], model: Any, side: str = "right") -> dict[str, Tensor]:
        """Return rows of token ids as the padded `input_ids` and `attention_mask` that `model` takes."""
        inputs = {
            "input_ids": padded(rows, self.tokenizer.pad_token_id, model, side),
            "attention_mask": padded([[1] * len(row) for row in rows], 0, model, side),
        }
        if self.rope_switch:  # By default, padding has positions too, and so makes a short row a long one.
            inputs["position_ids"] = padded([range(len(row)) for row in rows], 0, model, side)
        return inputs

    def autocast(self, model: Any, keeps_casts: bool = True) -> torch.autocast:
        """Return a block in which `model` computes in `model.precision`. `keeps_casts` caches weights."""
        device = model.device.type
        return torch.autocast(device, torch.bfloat16, self.precision(device) == "bf16", keeps_casts)

    @contextmanager
    def inferring(self, module: Any) -> Iterator[None]:
        with torch.no_grad(), self.autocast(module):
            yield

    def precision(self, device: str) -> str:
        wanted = self.config.precision
        if wanted != "auto":
            return wanted
        return "bf16" if has_fast_bf16(device) else "fp32"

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
        if isinstance(self.weights, Folder):
            self.weights.share()

    def load_stored(self) -> Any:
        """Load the model as it was stored. transformers alone would fill in missing weights at random."""
        settings = {"config": deepcopy(self.architecture), "dtype": torch.float32, "variant": self.variant}
        settings |= {"trust_remote_code": self.config.trust_remote_code, "output_loading_info": True}
        settings["use_kernels"] = False  # On a GPU, transformers would download code from the hub and run it.
        try:
            with self._opened() as source, mapping_files():
                model, found = self.model_class.from_pretrained(source, revision=self.commit, **settings)
        except (ExplainedError, MemoryError):
            raise
        except Exception as error:
            raise TrainingError(f"the weights of {self.config.name} do not load: {error}") from error
        unused = sorted(found["unexpected_keys"])
        if missing := sorted(name for name in found["missing_keys"] if not name.startswith(self.new_layers)):
            raise TrainingError(
                f"the weights of {self.config.name} lack {len(missing)} of the model's tensors, such as "
                f"{', '.join(missing[:3])}" + (f". They have others, such as {unused[0]}" if unused else "")
            )
        # Another head may be left over, but not an adapter or a further block.
        expected = {BLOCK_NUMBER.sub("", name) for name in model.state_dict()}
        if unused := [name for name in unused if "lora_" in name or BLOCK_NUMBER.sub("", name) in expected]:
            raise TrainingError(
                f"the weights of {self.config.name} have tensors that its config.json has no place for, "
                f"such as {unused[0]}"
            )
        return model

    def load_mapped(self, adapted: bool = True) -> Any:
        """Load f_0, with its adapters if `adapted`. Stored weights stay in their files and dtypes."""
        # New heads and adapters start alike in every process, and in every run.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = self.load_stored()
            for buffer in filter(Tensor.is_floating_point, model.buffers()):
                buffer.data = buffer.float()
            self.prepare(model)
            if self.rope_switch:
                longrope.enable(model)
            if adapted and self.config.lora.rank:
                with posing_as_fp32(model):
                    self.adapt(model)
        if not self.config.train_embeddings:
            _freeze_embeddings(model)
        if self.config.train_layers:
            _freeze_all_but_last(model, self.config.train_layers)
        return model

    def load_model(self, adapted: bool = True) -> Any:
        """Load f_0 in fp32 on the CPU, with the configured adapters if `adapted`."""
        return self.load_mapped(adapted).float()

    def dtypes(self, model: Any, device: str) -> dict[str, torch.dtype]:
        """Return the dtype in which each parameter is held while it is not being trained."""
        rounded = rounded_by_autocast(model) if self.precision(device) == "bf16" else set()
        return {
            name: torch.bfloat16 if name in rounded else torch.promote_types(weights.dtype, torch.float32)
            for name, weights in model.named_parameters()
        }

    def load_to_serve(
        self, device: str, adapted: bool = True, beside: Iterable[tuple[str, Tensor]] = ()
    ) -> Any:
        """Load f_0 onto `device`, ready to answer. It shares any equal parameters `beside` it."""
        model = self.load_mapped(adapted)
        twins = {name.replace(".base_layer.", "."): weights for name, weights in beside}
        for name, dtype in self.dtypes(model, device).items():
            share_or_move(model.get_parameter(name), twins.get(name), device, dtype)
        # Autocast casts a weight once a batch if it requires a gradient, and otherwise at each token.
        return model.to(device).eval().requires_grad_(True)

    def load_with(self, weights: Iterable[tuple[str, Any]]) -> Any:
        """Load f_0 in fp32 on the CPU, with these tensors or arrays, by name, in place of its own.

        It lies in files, so it can be larger than the memory that is free.
        """
        model = self.load_mapped().requires_grad_(False)
        for name, values in weights:
            parameter = model.get_parameter(name)
            parameter.data = in_temporary_file(torch.asarray(values, copy=True)).view(parameter.shape)
        for parameter in model.parameters():
            if parameter.is_floating_point() and parameter.dtype != torch.float32:
                parameter.data = in_temporary_file(parameter).view(parameter.shape)
        return model

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        """Save `model` and its tokenizer. That turns `model` into what `make_plain` leaves."""
        self.make_plain(model)
        model.save_pretrained(folder, variant=variant, max_shard_size="4GB")
        self.tokenizer.save_pretrained(folder)
        follow_umask(*folder.glob("*.safetensors"))

    def save_adapter(self, model: Any, folder: Path) -> None:
        """Save the LoRA adapters of `model` apart from f_0, with the tokenizer that they were trained on."""
        base = str(self.weights.path) if isinstance(self.weights, Folder) else self.weights
        lora.save_adapter(model, folder, base_name=base, revision=self.commit, task_type=self.peft_task)
        self.tokenizer.save_pretrained(folder)
        follow_umask(*folder.glob("*.safetensors"))

    def make_plain(self, model: Any) -> None:
        """Turn `model` into the form that transformers alone loads, with any adapters merged in."""
        if self.config.lora.rank:
            lora.merge(model)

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
    return together.to(next(model.parameters()).device, non_blocking=True)
