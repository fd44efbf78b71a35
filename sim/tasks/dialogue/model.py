"""GPT-2 with two heads: one writes the next utterance, and one chooses it among distractors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import GenerationConfig, GPT2DoubleHeadsModel

from sim.config.schema import DEMO_MODEL, ModelConfig
from sim.core.errors import InputError
from sim.models import lora
from sim.models.causal import CausalGenerator
from sim.models.loading import check_positions, check_weights, read_files
from sim.models.packing import flat
from sim.models.pretrained import ModelFiles, padded
from strategies import Example, Output

SPEAKERS = {"<|partner|>": "\nYou:", "<|self|>": "\nMe:"}
"""The added tokens. Each starts as the mean embedding of its text."""
PADDING = -1


@dataclass(frozen=True)
class _Packed:
    """A row's context and then all of its candidates, each of which sees only the context and itself."""

    tokens: list[int]
    positions: list[int]
    branches: list[int]
    """Each token's branch: 0 in the context, 1 in the true reply, and up from there in the distractors."""
    ends: list[int]
    """Where each candidate's last token is."""

    @classmethod
    def of(cls, row: Example) -> "_Packed":
        start = len(row.inputs)
        packed = cls(list(row.inputs), list(range(start)), [0] * start, [])
        for branch, candidate in enumerate((row.targets, *row.distractors), 1):
            packed.tokens.extend(candidate)
            packed.positions.extend(range(start, start + len(candidate)))
            packed.branches.extend([branch] * len(candidate))
            packed.ends.append(len(packed.tokens) - 1)
        return packed


class DoubleHeads(CausalGenerator):
    """GPT-2 with a language-model head and a choice head.

    Web text is a row without distractors, whose choice has a loss and a gradient of exactly 0.
    """

    model_class = GPT2DoubleHeadsModel
    new_layers = ("multiple_choice_head.",)

    def __init__(self, files: ModelFiles, choice_weight: float) -> None:
        super().__init__(files)
        tokenizer = self.tokenizer
        self.choice_weight = choice_weight
        self.packs_on = ()  # Its passes have a mask of their own, and cannot be packed.
        self._speakers_are_new = bool(tokenizer.add_tokens(list(SPEAKERS), special_tokens=True))
        self.partner, self.speaker = tokenizer.convert_tokens_to_ids(list(SPEAKERS))
        self.end: int = tokenizer.eos_token_id

    def text_ids(self, text: str) -> tuple[int, ...]:
        """Return the token ids of `text`, in which special tokens count as plain text."""
        settings = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return tuple(self.tokenizer(text, **settings)["input_ids"])

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        return *self.text_ids(f" {answer}"), self.end

    def prepare(self, model: Any) -> None:
        if self._speakers_are_new:
            size = max(len(self.tokenizer), model.config.vocab_size)
            embeddings = model.float().resize_token_embeddings(size, mean_resizing=False).weight.detach()
            for token, text in zip((self.partner, self.speaker), SPEAKERS.values(), strict=True):
                embeddings[token] = embeddings[list(self.text_ids(text))].mean(0)
        model.generation_config = GenerationConfig(
            eos_token_id=self.end,
            pad_token_id=self.end,
            max_new_tokens=self.config.max_answer_tokens,
            suppress_tokens=[self.partner, self.speaker],
        )

    def adapt(self, model: Any) -> None:
        lora.inject(model, self.config.lora, spared=["multiple_choice_head.summary"])
        model.multiple_choice_head.requires_grad_(True)

    def length(self, row: Example) -> int:
        return len(row.inputs) + len(row.targets) + sum(map(len, row.distractors))

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        return [output for output, _ in self._forward(model, rows, label_smoothing)]

    def rate(self, model: Any, rows: Sequence[Example]) -> list[tuple[float, int]]:
        """Return each row's −log p of its target, and its choice, where 0 is the true reply."""
        with self.inferring(model):
            # From the end, so that a tie goes against the true reply, which is always first.
            return [
                (output.token_losses.sum().item(), len(scores) - 1 - int(scores.flip(0).argmax()))
                for output, scores in self._forward(model, rows, 0.0)
            ]

    def _forward(self, model: Any, rows: Sequence[Example], smoothing: float) -> list[tuple[Output, Tensor]]:
        """Return each row's output, and its candidates' scores."""
        packs = list(map(_Packed.of, rows))
        branches = padded([pack.branches for pack in packs], PADDING, model)
        visible = ((branches[:, None, :] == 0) | (branches[:, None, :] == branches[:, :, None])).tril()
        states = model.transformer(
            input_ids=padded([pack.tokens for pack in packs], self.end, model),
            position_ids=padded([pack.positions for pack in packs], 0, model),
            attention_mask=torch.where(visible, 0.0, -torch.inf).unsqueeze(1),
            use_cache=False,
        ).last_hidden_state

        predicting = [range(len(row.inputs) - 1, len(row.inputs) + len(row.targets) - 1) for row in rows]
        # Without the added tokens, so that they change no word's probability.
        logits = model.lm_head(_pick(states, predicting))[:, : self.partner]
        labels = torch.tensor([token for row in rows for token in row.targets], device=logits.device)
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

        ends = [pack.ends for pack in packs]
        scores = model.multiple_choice_head.summary(_pick(states, ends))[:, 0].split(list(map(len, ends)))
        choice_losses = [-self.choice_weight * row.log_softmax(0)[0] for row in scores]
        context = (branches == 0).unsqueeze(2)
        last = _pick(states, [places[:1] for places in predicting])
        features = torch.cat([(states * context).sum(1) / context.sum(1), last], dim=1)
        lengths = list(map(len, predicting))
        outputs = map(Output, logits.split(lengths), losses.split(lengths), features, choice_losses)
        return list(zip(outputs, scores, strict=True))


def open_double_heads(config: ModelConfig, choice_weight: float) -> DoubleHeads:
    """Open `model.name`, which must be a GPT-2."""
    needed = "The dialogue task needs a GPT-2, such as distilbert/distilgpt2; see --config dialogue."
    if config.name == DEMO_MODEL:
        raise InputError(f"The demo's model is a t5 model. {needed}")
    files = read_files(config)
    if files.architecture.model_type != "gpt2":
        raise InputError(f"model.name={config.name} is a {files.architecture.model_type} model. {needed}")
    pretrained = DoubleHeads(files, choice_weight)
    check_positions(pretrained, "max_input_tokens", "max_answer_tokens")
    check_weights(pretrained)
    pretrained.tokenizer.pad_token = pretrained.tokenizer.pad_token or pretrained.tokenizer.eos_token
    return pretrained


def _pick(states: Tensor, places: Sequence[Sequence[int]]) -> Tensor:
    """Return the states at each row's `places`, one after another."""
    rows = [row for row, wanted in enumerate(places) for _ in wanted]
    return states[rows, flat(list(places))]
