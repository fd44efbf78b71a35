"""Writing answers with a sequence-to-sequence model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSeq2SeqLM, GenerationConfig, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from sim.core.errors import InputError
from sim.models.base import Ids
from sim.models.decoding import BanInBeams, Batch
from sim.models.generator import IGNORED_LABEL, Generator, Prefill
from sim.models.pretrained import padded
from strategies import Example, Output


class Seq2SeqGenerator(Generator):
    """A generator for encoder-decoder models, such as BART."""

    model_class = AutoModelForSeq2SeqLM
    peft_task = "SEQ_2_SEQ_LM"

    def plain_ids(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, verbose=False)["input_ids"])

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        ids = self._spelt(answer, self._target_ids)
        end = self.tokenizer.eos_token_id
        if ids[-2:-1] == (end,) and ids[-1] != end:  # mBART's language, which is its decoder's start token.
            return ids[:-1]
        return ids if ids[-1:] == (end,) else (*ids, end)

    def _target_ids(self, text: str) -> Ids:
        forced = self.stored_generation.forced_bos_token_id
        if forced is not None:
            # It names the language to write in. The tokenizer's own target language may be another, or none.
            ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
            return ids if ids[:1] == [forced] else [forced, *ids]
        try:
            return self.tokenizer(text_target=text, verbose=False)["input_ids"]
        except KeyError as error:  # M2M100's tokenizer looks up its target language.
            raise InputError(
                f"model.name={self.config.name} names no language to write in. Save it with that language's "
                "token as forced_bos_token_id in its generation_config.json."
            ) from error

    def prepare(self, model: Any) -> None:
        # A model's own settings may be a summariser's, such as BART's ban on repeated trigrams.
        stored = model.generation_config
        start = stored.decoder_start_token_id
        model.generation_config = GenerationConfig(
            decoder_start_token_id=stored.bos_token_id if start is None else start,
            bos_token_id=stored.bos_token_id,
            forced_bos_token_id=self.stored_generation.forced_bos_token_id,
            eos_token_id=sorted(self.stops),
            pad_token_id=self.tokenizer.pad_token_id,
            max_new_tokens=self.config.max_answer_tokens,
            num_beams=self.config.beams,
        )

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        inputs = self.batch([row.inputs for row in rows], model)
        labels = padded([row.targets for row in rows], IGNORED_LABEL, model)
        shifted = self._decoder_inputs(model, [row.targets for row in rows])
        result = model(**inputs, decoder_input_ids=shifted, output_hidden_states=True, use_cache=False)
        real = labels != IGNORED_LABEL
        logits = result.logits[real]
        losses = cross_entropy(logits, labels[real], reduction="none", label_smoothing=label_smoothing)
        mask = inputs["attention_mask"].unsqueeze(2)
        pooled = (result.encoder_last_hidden_state * mask).sum(1) / mask.sum(1)
        features = torch.cat([pooled, result.decoder_hidden_states[-1][:, 0]], dim=1)
        lengths = [len(row.targets) for row in rows]
        return list(map(Output, logits.split(lengths), losses.split(lengths), features))

    def prefill(self, model: Any, prompts: Sequence[Ids], lockstep: bool = False) -> Prefill:
        inputs = self.batch(prompts, model)
        return Prefill(model.get_encoder()(**inputs).last_hidden_state, inputs["attention_mask"])

    def _batch(self, model: Any, prefill: Prefill, lockstep: bool) -> Batch:
        return _DecoderBatch(model, prefill)

    def _beam_search(
        self, model: Any, prefill: Prefill, banned: Sequence[Sequence[Ids]], lockstep: bool
    ) -> list[list[int]]:
        written = model.generate(
            encoder_outputs=BaseModelOutput(prefill.states),
            attention_mask=prefill.mask,
            logits_processor=LogitsProcessorList([BanInBeams(banned, start=1)]),
            synced_gpus=lockstep,
        )
        return written[:, 1:].tolist()

    def hidden(self, model: Any, prefill: Prefill) -> tuple[list[Tensor], Tensor]:
        states, mask = prefill
        start = torch.full_like(mask[:, :1], model.generation_config.decoder_start_token_id)
        layers = model(
            encoder_outputs=BaseModelOutput(states),
            attention_mask=mask,
            decoder_input_ids=start,
            use_cache=False,
            output_hidden_states=True,
        ).decoder_hidden_states
        return list(states[mask.bool()].split(mask.sum(1).tolist())), layers[len(layers) // 2][:, 0]

    def _logits(self, model: Any, prefill: Prefill, answers: Sequence[Ids]) -> Tensor:
        states, mask = prefill
        return model(
            encoder_outputs=BaseModelOutput(states),
            attention_mask=mask,
            decoder_input_ids=self._decoder_inputs(model, answers),
            use_cache=False,
        ).logits

    def _decoder_inputs(self, model: Any, answers: Sequence[Ids]) -> Tensor:
        """Return what the decoder reads as it writes `answers`: the token that it starts from, and theirs."""
        shifted = [(model.generation_config.decoder_start_token_id, *answer[:-1]) for answer in answers]
        return padded(shifted, self.tokenizer.pad_token_id, model)


class _DecoderBatch:
    """A `Batch` over an encoder's states, which a row leaves when it ends."""

    logits: Tensor
    waiting = ()

    def __init__(self, model: Any, prefill: Prefill) -> None:
        settings = model.generation_config
        self._model = model
        self._prefill = prefill
        self._cache: Any = None
        self.rows = list(range(len(prefill.mask)))
        self.advance(dict.fromkeys(self.rows, settings.decoder_start_token_id))
        if settings.forced_bos_token_id is not None:
            self.logits = torch.full_like(self.logits, -torch.inf)
            self.logits[:, settings.forced_bos_token_id] = 0

    def advance(self, tokens: Mapping[int, int]) -> None:
        staying = [place for place, row in enumerate(self.rows) if row in tokens]
        if len(staying) < len(self.rows):
            self.rows = [self.rows[place] for place in staying]
            self._prefill = self._prefill.select(staying)
            self._cache.batch_select_indices(torch.tensor(staying, device=self.logits.device))
        states, mask = self._prefill
        result = self._model(
            encoder_outputs=BaseModelOutput(states),
            attention_mask=mask,
            decoder_input_ids=torch.tensor([[tokens[row]] for row in self.rows], device=states.device),
            cache=self._cache,
            use_cache=True,
        )
        self._cache = result.cache
        self.logits = result.logits[:, 0]
