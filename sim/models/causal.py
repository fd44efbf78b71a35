"""Writing answers with a decoder-only model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from sim.models.chat import render
from sim.models.decoding import Ban, Ids, StopWhen
from sim.models.editing import prompts_at
from sim.models.generator import Generator, Reading
from sim.models.pretrained import padded
from strategies import Example, Output

CUE = "\nanswer:"
"""The text after a prompt without a chat template, where a model would otherwise continue the context."""


class CausalGenerator(Generator):
    """A generator for decoder-only models, with or without a chat template."""

    model_class = AutoModelForCausalLM

    def plain_ids(self, text: str) -> tuple[int, ...]:
        ids = self.tokenizer(text, verbose=False)["input_ids"]
        return tuple(ids[:-1] if ids[-1:] == [self.tokenizer.eos_token_id] else ids)

    def prompt_ids(self, prompt: str) -> tuple[int, ...]:
        if self.tokenizer.chat_template:
            return self._ids(self._chat([prompt], add_generation_prompt=True))
        return self.plain_ids(prompt + CUE)

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        text = self.as_text(answer).strip()
        if not self.tokenizer.chat_template:  # A line break ends its answer.
            text = f" {' '.join(text.split())}"
        return (*self._ids(text), self._end_of_answer)

    def length(self, row: Example) -> int:
        return len(row.inputs) + len(row.targets)

    def prepare(self, model: Any) -> None:
        # A chat model's own settings would sample, and penalise the copying that an answer needs.
        model.generation_config = GenerationConfig(
            bos_token_id=self.tokenizer.bos_token_id,
            eos_token_id=sorted(self.stops),
            pad_token_id=self.tokenizer.pad_token_id,
            max_new_tokens=self.config.max_answer_tokens,
            num_beams=self.config.beams,
        )

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        inputs = self.batch([row.inputs + row.targets[:-1] for row in rows], model)
        in_prompt = padded([[1] * len(row.inputs) + [0] * (len(row.targets) - 1) for row in rows], 0, model)
        predicts = padded([[0] * (len(row.inputs) - 1) + [1] * len(row.targets) for row in rows], 0, model)
        states: list[Tensor] = []

        def answers_only(_: Any, arguments: tuple[Tensor]) -> Tensor:
            states.extend(arguments)
            return arguments[0][predicts.bool()].unsqueeze(0)

        # The prompt's logits would cost more than the rest of a small model, and nothing reads them.
        with model.get_output_embeddings().register_forward_pre_hook(answers_only), prompts_at(in_prompt):
            logits = model(**inputs, use_cache=False).logits[0]
        labels = torch.tensor([token for row in rows for token in row.targets], device=logits.device)
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
        pooled = (states[0] * in_prompt.unsqueeze(2)).sum(1) / in_prompt.sum(1, keepdim=True)
        features = torch.cat([pooled, states[0][(in_prompt * predicts).bool()]], dim=1)
        lengths = [len(row.targets) for row in rows]
        return list(map(Output, logits.split(lengths), losses.split(lengths), features))

    def read(self, model: Any, prompts: Sequence[Ids]) -> Reading:
        inputs = self.batch(prompts, model, side="left")
        return inputs["input_ids"], inputs["attention_mask"]

    def write(
        self, model: Any, reading: Reading, banned: Sequence[Sequence[Ids]] = (), lockstep: bool = False
    ) -> list[list[int]]:
        tokens, mask = reading
        processors = LogitsProcessorList([Ban(banned, tokens.shape[1])] if banned else [])
        written = model.generate(
            tokens,
            attention_mask=mask,
            logits_processor=processors,
            stopping_criteria=StoppingCriteriaList([StopWhen(self._is_over, tokens.shape[1])]),
            synced_gpus=lockstep,
        )
        return written[:, tokens.shape[1] :].tolist()

    def hidden(self, model: Any, reading: Reading) -> tuple[list[Tensor], Tensor]:
        tokens, mask = reading
        places = (mask.cumsum(1) - 1).clamp(min=0)
        layers = model.base_model(
            tokens, attention_mask=mask, position_ids=places, use_cache=False, output_hidden_states=True
        ).hidden_states
        states = [own[real.bool()] for own, real in zip(layers[-1], mask, strict=True)]
        return states, layers[len(layers) // 2][:, -1]

    def _write_in_lockstep(self, model: Any, prompts: Sequence[Ids]) -> list[list[int]]:
        return self.write(model, self.read(model, prompts), lockstep=True)

    def _logits(self, model: Any, reading: Reading, answers: Sequence[Ids]) -> Tensor:
        prompts = [tuple(tokens[mask.bool()].tolist()) for tokens, mask in zip(*reading, strict=True)]
        rows = [Example(prompt, tuple(answer), ()) for prompt, answer in zip(prompts, answers, strict=True)]
        return pad_sequence([output.logits for output in self.outputs(model, rows, 0.0)], batch_first=True)

    def _is_over(self, ids: Ids) -> bool:
        if ids[-1] in self._line_ends and "\n" in self.tokenizer.decode(ids).lstrip():
            return True
        return super()._is_over(ids)

    def decode(self, ids: Sequence[int]) -> str:
        text = super().decode(ids)
        return text if self.tokenizer.chat_template else text.partition("\n")[0].strip()

    def _ids(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _chat(self, turns: Sequence[str], **settings: bool) -> str:
        messages = [
            {"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), turns)
        ]
        return render(self.tokenizer, self.config, messages, **settings)

    @property
    def stops(self) -> frozenset[int]:
        return self._own_stops | {self._end_of_answer}

    @cached_property
    def _end_of_answer(self) -> int:
        """The token that closes the assistant's turn or opens the next one, or else the end of text."""
        tokenizer = self.tokenizer
        if not tokenizer.chat_template:
            return tokenizer.eos_token_id
        if found := self._special_tokens.search(self._chat(["?", "ANSWER"]).rpartition("ANSWER")[2]):
            return tokenizer.convert_tokens_to_ids(found[0])
        following, own = self._ids(self._chat(["?", "ANSWER", "?"]).rpartition("ANSWER")[2]), self._own_stops
        return next((token for token in following if token in own), tokenizer.eos_token_id)

    @cached_property
    def _line_ends(self) -> frozenset[int]:
        """The tokens with a line break, which end the answer of a model without a chat template.

        Such a model has never been taught to end an answer. For a chat model there are none.
        """
        tokenizer = self.tokenizer
        texts = (
            [] if tokenizer.chat_template else tokenizer.batch_decode([[i] for i in range(len(tokenizer))])
        )
        return frozenset(token for token, text in enumerate(texts) if "\n" in text)
