"""LoRA, by peft. The model keeps its class, so that a task need not know of the adapters."""

import copy
import warnings
from collections import Counter
from typing import Any

from cluster.errors import TrainingError
from sim.config.schema import LoraConfig


def inject(model: Any, config: LoraConfig, spared: list[str] | None = None) -> None:
    """Freeze `model`, and give it adapters that change nothing yet. The `spared` layers get none."""
    import peft  # Slow to import, and most runs do without it.

    uses = Counter(id(tensor) for _, tensor in model.named_parameters(remove_duplicate=False))
    for target in config.targets or ():
        layers = [layer for name, layer in model.named_modules() if f".{name}".endswith(f".{target}")]
        if not layers:
            raise TrainingError(f"model.lora.targets has '{target}', and no layer's name ends so")
        # Merging its adapter would change the other layer too, and `model/` would not be what was served.
        if any(uses[id(tensor)] > 1 for layer in layers for tensor in layer.parameters()):
            raise TrainingError(
                f"model.lora.targets has '{target}', whose weights are tied to another layer's"
            )
    settings = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        target_modules=config.targets or "all-linear",
        exclude_modules=spared,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it by itself, and says so.
        try:
            peft.inject_adapter_in_model(settings, model)
        except ValueError as error:
            cause = " ".join(str(error).split())[:200]
            raise TrainingError(
                f"model.lora.targets names a layer that LoRA cannot adapt: {cause}"
            ) from error


def merged(adapted: Any) -> Any:
    """A copy with the adapters added into the weights, which loads without peft."""
    from peft.tuners.lora import LoraLayer

    model = copy.deepcopy(adapted)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
    del model.peft_config
    return model
