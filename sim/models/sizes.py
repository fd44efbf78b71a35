"""The sizes of a model that its need of memory follows from."""

from dataclasses import dataclass

from sim.models.anatomy import BLOCK, place_of
from sim.models.pretrained import Pretrained


@dataclass(frozen=True)
class ModelSizes:
    """A model's weights and, for one token, its activations. All are in bytes."""

    trainable: int
    """The trainable weights in fp32."""
    frozen: int
    """The other weights, as they are held."""
    served: int
    """All weights, as a server holds them."""
    block: float
    """The activations that one block keeps for the backward pass."""
    trained_blocks: int
    """The blocks that the backward pass goes through."""
    hidden: int
    """A block's input."""
    cache: float
    """The keys and values of all blocks, while an answer is written."""
    logits: int
    is_bf16: bool


def sizes_of(pretrained: Pretrained, device: str) -> ModelSizes:
    """Return the sizes of f_0 on `device`. Its weights are not read."""
    model = pretrained.load_mapped()
    text = pretrained.architecture.get_text_config()
    parameters = dict(model.named_parameters())
    dtypes = pretrained.dtypes(model, device)
    held = {name: weights.numel() * dtypes[name].itemsize for name, weights in parameters.items()}
    trainable = [name for name, weights in parameters.items() if weights.requires_grad]
    in_blocks = [name for name in parameters if BLOCK.search(name)]
    blocks = len({place_of(name).block for name in in_blocks}) or 1
    trained_blocks = len({place_of(name).block for name in set(in_blocks).intersection(trainable)})

    # A block keeps about a number for each input and output of its matrices, and of the experts it asks.
    experts = getattr(text, "num_experts_per_tok", None) or 1
    shapes = [parameters[name].shape for name in in_blocks if "lora_" not in name]
    numbers = sum(sum(shape[-2:]) * (experts if len(shape) == 3 else 1) for shape in shapes if len(shape) > 1)
    is_bf16, (vocabulary, width) = (
        pretrained.precision(device) == "bf16",
        model.get_input_embeddings().weight.shape,
    )
    heads = getattr(text, "num_attention_heads", None) or 1
    return ModelSizes(
        trainable=4 * sum(parameters[name].numel() for name in trainable),
        frozen=sum(held.values()) - sum(held[name] for name in trainable),
        served=sum(held.values()),
        block=numbers / blocks * (3 if is_bf16 else 4.5),
        trained_blocks=trained_blocks,
        hidden=4 * width,
        cache=8 * blocks * width * (getattr(text, "num_key_value_heads", None) or heads) / heads,
        logits=0 if pretrained.head else 4 * vocabulary,
        is_bf16=is_bf16,
    )
