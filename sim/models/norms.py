"""Torch's RMSNorm in place of a model's own. It is one kernel on a GPU, where transformers' takes eight."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class FusedRMSNorm(nn.RMSNorm):
    """RMSNorm in the dtype of its weight, which is what transformers' own returns."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return functional.rms_norm(x.to(self.weight.dtype), self.normalized_shape, self.weight, self.eps)


def fuse_norms(model: nn.Module) -> None:
    """Replace the norms that are written as Llama's. The names of their weights stay."""
    for name, layer in list(model.named_modules()):
        # Gemma's, which adds 1 to its weight, has no such attribute.
        eps = getattr(layer, "variance_epsilon", None)
        if eps is not None and type(layer).__name__.endswith("RMSNorm"):
            weight = layer.get_parameter("weight")
            fused = FusedRMSNorm(weight.shape, eps, device="meta").train(layer.training)
            fused.weight = weight
            model.set_submodule(name, fused)
