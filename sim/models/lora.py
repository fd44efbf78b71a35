"""LoRA, by peft. The model keeps its class, so that a task need not know of the adapters."""

import copy
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cluster.errors import TrainingError
from sim.config.schema import LoraConfig


def inject(model: Any, config: LoraConfig, spared: list[str] | None = None) -> None:
    """Freeze `model`, and give it adapters that change nothing yet. The `spared` layers get none."""
    import peft  # Slow to import, and most runs do without it.

    layers = [name for name in _targets(model, config) if name not in (spared or ())]
    settings = peft.LoraConfig(r=config.rank, lora_alpha=config.alpha, target_modules=layers)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it by itself, and says so.
        try:
            peft.inject_adapter_in_model(settings, model)
        except ValueError as error:
            cause = " ".join(str(error).split())[:200]
            raise TrainingError(
                f"model.lora.targets names a layer that LoRA cannot adapt: {cause}"
            ) from error


def _targets(model: Any, config: LoraConfig) -> Iterator[str]:
    """Yield the whole names of the layers to adapt.

    Given only how they end, peft would also adapt every expert of a mixture, and copy them all in each pass.
    """
    from transformers.pytorch_utils import Conv1D  # An actor gets the hub's settings before it imports this.

    layers = dict(model.named_modules())
    output = model.get_output_embeddings()
    if config.targets is None:
        yield from (
            name
            for name, layer in layers.items()
            if isinstance(layer, nn.Linear | Conv1D) and layer is not output
        )
    uses = Counter(id(tensor) for _, tensor in model.named_parameters(remove_duplicate=False))
    for target in config.targets or ():
        names = [name for name in layers if f".{name}".endswith(f".{target}")]
        if not names:
            raise TrainingError(f"model.lora.targets has '{target}', and no layer's name ends so")
        # Merging its adapter would change the other layer too, and `model/` would not be what was served.
        if any(uses[id(tensor)] > 1 for name in names for tensor in layers[name].parameters()):
            raise TrainingError(
                f"model.lora.targets has '{target}', whose weights are tied to another layer's"
            )
        yield from names


@contextmanager
def probing_first_matrices(adapted: Any) -> Iterator[None]:
    """Give each adapter's first matrix A a gradient, in a block, although the second matrix B is still zero.

    A gets the gradient that it would if B had random signs and A's own scale. No output changes.
    """
    from peft.tuners.lora import LoraLayer

    generator = torch.Generator().manual_seed(0)
    with ExitStack() as hooks:
        for layer in adapted.modules():
            if isinstance(layer, LoraLayer) and "default" in layer.lora_A:
                first = layer.lora_A["default"]
                second = layer.lora_B["default"]
                signs = (
                    torch.randint(2, (second.out_features, second.in_features), generator=generator) * 2 - 1
                )
                probe = signs / math.sqrt(3 * first.in_features)  # The spread with which peft draws A.
                # The probe's gradient must not reach earlier layers; through a zero B, none does.
                hooks.enter_context(first.register_forward_pre_hook(lambda _, given: given[0].detach()))
                hooks.enter_context(second.register_forward_hook(partial(_add_probe, probe)))
        yield


def _add_probe(probe: Tensor, _: Any, given: tuple[Tensor], output: Tensor) -> Tensor:
    return output + (given[0] - given[0].detach()) @ probe.to(given[0]).T


def save_adapter(
    adapted: Any, folder: Path, *, base_name: str, revision: str | None, task_type: str | None
) -> None:
    """Write the adapters alone, as peft's `PeftModel` and its `AutoPeftModel...` classes read them.

    Args:
        adapted: The model that has the adapters.
        folder: Where to write them.
        base_name: The folder or hub name of the model that they adapt.
        revision: That model's commit, if it is on the hub.
        task_type: peft's name for the kind of model. Without one, the model's own class is named.
    """
    import peft
    from safetensors.torch import save_file

    settings = copy.deepcopy(adapted.peft_config["default"])
    settings.base_model_name_or_path = base_name
    settings.revision = revision
    settings.inference_mode = True
    settings.task_type = task_type
    model_class = {"base_model_class": type(adapted).__name__, "parent_library": type(adapted).__module__}
    settings.save_pretrained(folder, auto_mapping_dict=None if task_type else model_class)
    tensors = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    named = {f"base_model.model.{name}": tensor.detach().cpu() for name, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})


def merge(adapted: Any) -> None:
    """Add the adapters into the weights and remove them, so that the model loads without peft."""
    from peft.tuners.lora import LoraLayer

    for name, layer in reversed(list(adapted.named_modules())):
        if isinstance(layer, LoraLayer):
            layer.merge()
            adapted.set_submodule(name, layer.get_base_layer())
    del adapted.peft_config
