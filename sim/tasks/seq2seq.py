"""Generative question answering with a sequence-to-sequence model."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, GenerationConfig
from transformers.utils import logging

from cluster.errors import TrainingError
from cluster.shipping import Folder
from sim.config.schema import ModelConfig
from sim.data.records import digest
from sim.tasks.scoring import is_correct, normalise
from strategies import Example, Output

IGNORED_LABEL = -100
logging.disable_progress_bar()  # They would only fill the log.


class Seq2SeqQA:
    """It travels to every actor, so it holds the tokenizer and only the address of the weights."""

    def __init__(
        self, config: ModelConfig, tokenizer: Any, architecture: Any, weights: Folder | str, revision: str
    ) -> None:
        self.config, self.tokenizer, self.architecture = config, tokenizer, architecture
        self.weights, self.revision = weights, revision
        self.fingerprint = digest(revision, config.model_dump(exclude={"name"}))

    def prompt_ids(self, question: str, context: str) -> tuple[int, ...]:
        prompt = self.config.prompt.format(question=question, context=context)
        return tuple(self.tokenizer(prompt, verbose=False)["input_ids"])

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        ids, end = self.tokenizer(text_target=answer, verbose=False)["input_ids"], self.tokenizer.eos_token_id
        return tuple(ids if end in ids[-2:] else [*ids, end])

    def example(self, question: str, context: str, answers: Sequence[str]) -> Example:
        target = answers[0] if answers else self.config.abstention
        return Example(self.prompt_ids(question, context), self.answer_ids(target), tuple(answers))

    def spare_tokens(self, question: str, context: str) -> int:
        return self.config.max_input_tokens - len(self.prompt_ids(question, context))

    def can_say(self, answer: str) -> bool:
        return len(self.answer_ids(answer)) <= self.config.max_answer_tokens

    def abstains(self, text: str) -> bool:
        return normalise(text) == normalise(self.config.abstention)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()

    def share(self) -> None:
        """Let every node of the running cluster reach the weights."""
        if isinstance(self.weights, Folder):
            self.weights.share()

    def load_model(self) -> Any:
        with (
            self.weights.opened() if isinstance(self.weights, Folder) else nullcontext(self.weights) as source
        ):
            try:
                model = AutoModelForSeq2SeqLM.from_pretrained(
                    source, config=self.architecture, dtype=torch.float32
                )
            except Exception as error:
                raise TrainingError(f"the weights of {self.config.name} do not load: {error}") from error
        # A model's own settings may be a summariser's, such as BART's ban on repeated trigrams.
        own = model.generation_config
        model.generation_config = GenerationConfig(
            decoder_start_token_id=own.decoder_start_token_id,
            bos_token_id=own.bos_token_id,
            eos_token_id=self.tokenizer.eos_token_id,
            pad_token_id=self.tokenizer.pad_token_id,
            max_new_tokens=self.config.max_answer_tokens,
            num_beams=self.config.beams,
        )
        return model

    def save_model(self, model: Any, folder: Path) -> None:
        model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def save_weights(self, weights: Mapping[str, Any], folder: Path) -> None:
        """Save f_0 with its trainable weights replaced by these tensors or arrays."""
        model = self.load_model().requires_grad_(False)
        for name, values in weights.items():
            model.get_parameter(name).copy_(torch.asarray(values, copy=True))
        self.save_model(model, folder)

    def outputs(self, model: nn.Module, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        inputs = self._inputs([row.inputs for row in rows], model)
        labels = _padded([row.targets for row in rows], IGNORED_LABEL, model)
        result = model(**inputs, labels=labels, output_hidden_states=True, use_cache=False)
        real = labels != IGNORED_LABEL
        logits = result.logits[real]
        losses = cross_entropy(logits, labels[real], reduction="none", label_smoothing=label_smoothing)
        mask = inputs["attention_mask"].unsqueeze(2)
        pooled = (result.encoder_last_hidden_state * mask).sum(1) / mask.sum(1)
        features = torch.cat([pooled, result.decoder_hidden_states[-1][:, 0]], dim=1)
        lengths = [len(row.targets) for row in rows]
        return list(map(Output, logits.split(lengths), losses.split(lengths), features))

    def generate(self, model: Any, prompts: Sequence[Sequence[int]], lockstep: bool = False) -> list[str]:
        generated = model.generate(**self._inputs(prompts, model), synced_gpus=lockstep)
        return [self.decode(ids) for ids in generated.tolist()]

    def correct(self, model: nn.Module, rows: Sequence[Example], lockstep: bool) -> list[bool]:
        predictions = self.generate(model, [row.inputs for row in rows], lockstep)
        abstention = self.config.abstention
        return [
            is_correct(text, row.answers, abstention) for text, row in zip(predictions, rows, strict=True)
        ]

    def _inputs(self, prompts: Sequence[Sequence[int]], model: nn.Module) -> dict[str, Tensor]:
        return {
            "input_ids": _padded(prompts, self.tokenizer.pad_token_id, model),
            "attention_mask": _padded([[1] * len(prompt) for prompt in prompts], 0, model),
        }


def _padded(rows: Sequence[Sequence[int]], padding: int, model: nn.Module) -> Tensor:
    padded = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=padding)
    return padded.to(next(model.parameters()).device)
