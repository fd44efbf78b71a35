"""Writing answers with a decoder-only model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from cluster.training.task import wants_features
from sim.core.indentation import opens_indented, trimmed
from sim.models import packing
from sim.models.base import Ids
from sim.models.causal_batches import PackedBatch, PaddedBatch, logits_at
from sim.models.chat import render
from sim.models.continuous import Decoder
from sim.models.decoding import BanInBeams, Batch, StopInBeams
from sim.models.editing import is_editing
from sim.models.generator import Generator, Prefill
from sim.models.norms import fuse_norms
from sim.models.packing import (
    Packed,
    Places,
    flat,
    is_packable,
    means,
    model_inputs,
    padded_places,
)
from sim.models.pretrained import ModelFiles
from sim.models.row_attention import on_device
from strategies import Example, Output

CUE = "\nanswer:"
"""The text after a prompt without a chat template, where a model would otherwise continue the context."""
PACKED_FAMILIES = (
    *("gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2", "phi3"),
    *("qwen2", "qwen3", "qwen3_moe", "smollm3"),
)
"""The families in which tokens meet only in plain causal attention. Each has a test of that."""


class CausalGenerator(Generator):
    """A generator for decoder-only models, with or without a chat template."""

    model_class = AutoModelForCausalLM
    peft_task = "CAUSAL_LM"

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files)
        if is_packable(self.architecture, PACKED_FAMILIES):
            self.packs_on = ("cpu", "cuda")
        _leave_prompts_open(self.tokenizer)

    def plain_ids(self, text: str) -> tuple[int, ...]:
        ids = self.tokenizer(text, verbose=False)["input_ids"]
        return tuple(ids[:-1] if ids[-1:] == [self.tokenizer.eos_token_id] else ids)

    def prompt_ids(self, prompt: str) -> tuple[int, ...]:
        if self.tokenizer.chat_template:
            return self._ids(self._chat([prompt], add_generation_prompt=True))
        return self.plain_ids(prompt + CUE)

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        if self.tokenizer.chat_template:
            return (*self._spelt(answer, self._ids), self._end_of_answer)
        text = trimmed(self.escape(answer))
        # An indented block starts on a line of its own. Any other answer is made one line.
        text = f"\n{text}" if opens_indented(text) else f" {' '.join(text.split())}"
        return (*self._ids(text), self._end_of_answer)

    def length(self, row: Example) -> int:
        return len(row.inputs) + len(row.targets)

    def prepare(self, model: Any) -> None:
        if self.packs_on:
            packing.enable(model)
            fuse_norms(model)
        # A chat model's own settings would sample, and penalise the copying that an answer needs.
        model.generation_config = GenerationConfig(
            bos_token_id=self.tokenizer.bos_token_id,
            eos_token_id=sorted(self.stops),
            pad_token_id=self.tokenizer.pad_token_id,
            max_new_tokens=self.config.max_answer_tokens,
            num_beams=self.config.beams,
        )

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        inputs, places = self._laid_out([row.inputs + row.targets[:-1] for row in rows], model)
        prompts = [spots[: len(row.inputs)] for row, spots in zip(rows, places, strict=True)]
        predicting = [spots[len(row.inputs) - 1 :] for row, spots in zip(rows, places, strict=True)]
        logits, states = logits_at(model, inputs, prompts, flat(predicting))
        labels = on_device([token for row in rows for token in row.targets], logits.device)
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
        features = logits.new_empty(len(rows), 0)
        if wants_features():
            features = torch.cat([means(states, prompts), states[[prompt[-1] for prompt in prompts]]], dim=1)
        lengths = [len(row.targets) for row in rows]
        return list(map(Output, logits.split(lengths), losses.split(lengths), features))

    def prefill(self, model: Any, prompts: Sequence[Ids], lockstep: bool = False) -> Prefill:
        inputs = self.batch(prompts, model, side="left")
        return Prefill(inputs["input_ids"], inputs["attention_mask"])

    def decoder(self, module: Any, batch_tokens: int) -> Decoder | None:
        if self.config.beams > 1 or not self.packs(module):
            return None
        return Decoder(module, PackedBatch(module, batch_tokens), self._append, self._shown)

    def hidden(self, model: Any, prefill: Prefill) -> tuple[list[Tensor], Tensor]:
        inputs, places = self._laid_out(_prompts_of(prefill), model)
        layers = model.base_model(**inputs, use_cache=False, output_hidden_states=True).hidden_states
        middle = layers[len(layers) // 2].flatten(0, 1)
        last = layers[-1].flatten(0, 1)
        return [last[row] for row in places], middle[[row[-1] for row in places]]

    def _laid_out(self, rows: Sequence[Ids], model: Any) -> tuple[dict[str, Any], Places]:
        """Return the model's arguments for one pass over `rows`, and where each row then lies."""
        if self.packs(model):
            shares = not (is_editing() or (model.training and self.has_dropout))
            packed = Packed(rows, is_causal=True, device=model.device, shares=shares)
            return model_inputs(packed.tokens, packed.positions, packed, model.device), packed.places
        return self.batch(rows, model), padded_places(rows)

    def _batch(self, model: Any, prefill: Prefill, lockstep: bool) -> Batch:
        # Packed prompts take more passes on one rank than on another.
        if lockstep or not self.packs(model):
            return PaddedBatch(model, prefill, self.tokenizer.pad_token_id, self.rope_switch)
        batch = PackedBatch(model)
        # In sorted order, prompts that begin alike join in the same pass.
        batch.waiting += sorted(enumerate(_prompts_of(prefill)), key=itemgetter(1))
        batch.advance({})
        return batch

    def _beam_search(
        self, model: Any, prefill: Prefill, banned: Sequence[Sequence[Ids]], lockstep: bool
    ) -> list[list[int]]:
        start = prefill.mask.shape[1]
        # LongRoPE rotates a row otherwise once it is long, which makes its cache stale.
        may_switch = self.rope_switch is not None and any(
            0 <= self.rope_switch - length < self.config.max_answer_tokens
            for length in prefill.mask.sum(1).tolist()
        )
        written = model.generate(
            prefill.states,
            attention_mask=prefill.mask,
            logits_processor=LogitsProcessorList([BanInBeams(banned, start)]),
            stopping_criteria=StoppingCriteriaList([StopInBeams(self._is_over, start)]),
            synced_gpus=lockstep,
            use_cache=not may_switch,
        )
        return written[:, start:].tolist()

    def _logits(self, model: Any, prefill: Prefill, answers: Sequence[Ids]) -> Tensor:
        pairs = zip(_prompts_of(prefill), answers, strict=True)
        rows = [Example(prompt, tuple(answer), ()) for prompt, answer in pairs]
        return pad_sequence([output.logits for output in self.outputs(model, rows, 0.0)], batch_first=True)

    def _is_over(self, ids: Ids) -> bool:
        if ids[-1] in self._line_ends:
            text = self.tokenizer.decode(ids)
            if "\n" in text.lstrip() and not opens_indented(text):
                return True
        return super()._is_over(ids)

    def _text(self, ids: Ids) -> str:
        text = super()._text(ids)
        if self.tokenizer.chat_template or opens_indented(text):
            return text
        return text.partition("\n")[0].strip()

    def _ids(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _chat(self, turns: Sequence[str], **settings: bool) -> str:
        messages = [
            {"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), turns)
        ]
        return render(self.tokenizer, messages, **settings)

    @property
    def stops(self) -> frozenset[int]:
        return self._stored_stops | {self._end_of_answer}

    @cached_property
    def _end_of_answer(self) -> int:
        """The token that closes the assistant's turn or opens the next one, or else the end of text."""
        tokenizer = self.tokenizer
        if not tokenizer.chat_template:
            return tokenizer.eos_token_id
        if found := self._special_tokens.search(self._chat(["?", "ANSWER"]).rpartition("ANSWER")[2]):
            return tokenizer.convert_tokens_to_ids(found[0])
        following = self._ids(self._chat(["?", "ANSWER", "?"]).rpartition("ANSWER")[2])
        return next((token for token in following if token in self._stored_stops), tokenizer.eos_token_id)

    @cached_property
    def _line_ends(self) -> frozenset[int]:
        """The tokens with a line break, which end the answer of a model without a chat template.

        Such a model has never been taught to end an answer. Only an indented block runs on to the end of
        text. For a chat model there are none.
        """
        if self.tokenizer.chat_template:
            return frozenset()
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return frozenset(token for token, text in enumerate(texts) if "\n" in text)


def _leave_prompts_open(tokenizer: Any) -> None:
    """Keep a tokenizer from putting the end of text after a prompt, as it would in `pipeline` too."""
    ids = tokenizer("a")["input_ids"]
    if ids[-1:] == [tokenizer.eos_token_id]:
        tokenizer.add_bos_token = len(ids) > 1 and ids[0] == tokenizer.bos_token_id
        tokenizer.add_eos_token = False


def _prompts_of(prefill: Prefill) -> list[tuple[int, ...]]:
    return [tuple(tokens[mask.bool()].tolist()) for tokens, mask in zip(*prefill, strict=True)]
