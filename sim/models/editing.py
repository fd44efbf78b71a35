"""Reading and replacing the output of one feed-forward layer, for each prompt of whatever batch runs."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from cluster.errors import TrainingError
from cluster.process import patching
from sim.models.anatomy import BLOCK, place_of
from strategies.responder import Edit

_PROMPTS: ContextVar[Sequence[Sequence[int]] | None] = ContextVar("prompts", default=None)
_IS_EDITING = ContextVar("is_editing", default=False)


def prompts_at(places: Sequence[Sequence[int]]) -> AbstractContextManager[None]:
    """Return a block that says where each prompt's tokens lie in a pass, if its mask does not."""
    return patching.variable(_PROMPTS, places)


def is_editing() -> bool:
    """Tell whether a layer is being edited. Each token of each row then needs a state of its own."""
    return _IS_EDITING.get()


@contextmanager
def editing(model: Any, depth: float, edit: Edit) -> Iterator[None]:
    """Apply `edit` for the length of the block, as `strategies.ServedModel.editing` describes."""
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    passed: dict[str, Any] = {}

    def note_batch(_: nn.Module, __: Any, named: dict[str, Any]) -> None:
        passed.clear()
        # With a filled cache, the tokens are the answer's.
        if not any(value.get_seq_length() for value in named.values() if hasattr(value, "get_seq_length")):
            passed.update(named, is_prompt=True)

    def replace_output(_: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
        if not passed or _PROMPTS.get() == []:
            return output
        inputs = arguments[0].flatten(0, -2)
        outputs = output.flatten(0, -2)
        places, lengths = _prompt_tokens(passed, output)
        last = places[lengths.cumsum(0) - 1]
        values, applies = (
            part.to(output.device) for part in edit(inputs[last].float(), outputs[last].float())
        )
        spread = values[applies].repeat_interleave(lengths[applies], dim=0).to(output.dtype)
        return outputs.index_copy(0, places[applies.repeat_interleave(lengths)], spread).view_as(output)

    with (
        patching.variable(_IS_EDITING, True),
        reader.register_forward_pre_hook(note_batch, with_kwargs=True),
        _projection(reader, depth).register_forward_hook(replace_output),
    ):
        yield


def _prompt_tokens(passed: dict[str, Any], states: Tensor) -> tuple[Tensor, Tensor]:
    """Return where the prompts' tokens lie among all tokens of a batch, and how many each prompt has."""
    if prompts := _PROMPTS.get():
        places = torch.tensor([place for prompt in prompts for place in prompt], device=states.device)
        return places, torch.tensor([len(prompt) for prompt in prompts], device=states.device)
    if packed := passed.get("packed"):
        lengths = torch.tensor(packed.inputs, device=states.device)
        return torch.arange(sum(packed.inputs), device=states.device), lengths
    given = passed.get("attention_mask")
    mask = (torch.ones_like(states[..., 0]) if given is None else given).bool()
    return mask.flatten().nonzero()[:, 0], mask.sum(1)


def _projection(reader: nn.Module, depth: float) -> nn.Module:
    """Return the last feed-forward matrix of the block that ends this share of the blocks."""
    last = {}
    for name, weights in reader.named_parameters():
        is_matrix = weights.dim() == 2 and name.endswith(".weight") and "lora_" not in name
        place = place_of(name)
        if is_matrix and BLOCK.search(name) and place.family == "feed-forward":
            last[place.block] = name.removesuffix(".weight")
    if not last:
        raise TrainingError(
            f"the model, a {type(reader).__name__}, has no feed-forward layer of a known name"
        )
    return reader.get_submodule(list(last.values())[max(0, int(depth * len(last)) - 1)])
