"""Writing answers with T5, whose relative positions let it do without padding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from cluster.training.passes import packed
from sim.models import cross_attention, t5_packing
from sim.models.base import Ids
from sim.models.generator import Prefill
from sim.models.packing import PASS_TOKENS
from sim.models.seq2seq import Seq2SeqGenerator
from strategies import Example, Output


class T5Generator(Seq2SeqGenerator):
    """A generator for T5, which on a CPU packs the rows of a pass into one sequence.

    A GPU gets padded batches, since packed rows attend one by one, and so many small kernels would stall it.
    """

    packs_on = ("cpu",)

    def prepare(self, model: Any) -> None:
        super().prepare(model)
        t5_packing.enable(model)
        cross_attention.enable(model)

    @contextmanager
    def measuring_fisher(self, model: Any) -> Iterator[None]:
        # The reordered attention reads an adapter's matrices without running its layers, and so their hooks.
        cross_attention.enable(model, enabled=not self.config.lora.rank)
        try:
            with super().measuring_fisher(model):
                yield
        finally:
            cross_attention.enable(model)

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        if not self.packs(model):
            return super().outputs(model, rows, label_smoothing)
        lengths = t5_packing.Lengths([len(row.inputs) for row in rows], [len(row.targets) for row in rows])
        start = model.generation_config.decoder_start_token_id
        read = [*(row.inputs for row in rows), *((start, *row.targets[:-1]) for row in rows)]
        # One look-up for both sides, since each makes a gradient as large as the vocabulary.
        inputs, shifted = model.shared(t5_packing.joined(read, model)).split(
            [sum(lengths.inputs), sum(lengths.targets)], dim=1
        )
        result = model(
            inputs_embeds=inputs,
            decoder_inputs_embeds=shifted,
            packed=lengths,
            output_hidden_states=True,
            use_cache=False,
        )
        logits = result.logits[0]
        labels = t5_packing.joined([row.targets for row in rows], model)[0]
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
        encoded = result.encoder_last_hidden_state[0].split(lengths.inputs)
        decoded = result.decoder_hidden_states[-1][0].split(lengths.targets)
        features = [
            torch.cat([prompt.mean(0), answer[0]]) for prompt, answer in zip(encoded, decoded, strict=True)
        ]
        return list(map(Output, logits.split(lengths.targets), losses.split(lengths.targets), features))

    def prefill(self, model: Any, prompts: Sequence[Ids], lockstep: bool = False) -> Prefill:
        # Packed prompts take more passes on one rank than on another.
        if lockstep or not self.packs(model):
            return super().prefill(model, prompts)
        encoded: dict[int, Tensor] = {}
        for group in packed([len(prompt) for prompt in prompts], PASS_TOKENS, world_size=1):
            tokens = t5_packing.joined([prompts[row] for row in group], model)
            lengths = [len(prompts[row]) for row in group]
            result = model.encoder(input_ids=tokens, packed=t5_packing.Lengths(lengths, []))
            encoded.update(zip(group, result.last_hidden_state[0].split(lengths), strict=True))
        states = pad_sequence([encoded[row] for row in range(len(prompts))], batch_first=True)
        if torch.is_autocast_enabled(states.device.type):  # Once, and not in each layer at each token.
            states = states.bfloat16()
        return Prefill(states, self.batch(prompts, model)["attention_mask"])
