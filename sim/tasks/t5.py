"""Question answering with T5, whose relative positions let it do without padding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from sim.tasks import cross_attention, packing
from sim.tasks.decoding import Ids
from sim.tasks.qa import Reading
from sim.tasks.seq2seq import Seq2SeqQA
from strategies import Example, Output


class T5QA(Seq2SeqQA):
    pads = False

    def prepare(self, model: Any) -> None:
        super().prepare(model)
        packing.enable(model)
        cross_attention.enable(model)

    def _outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        lengths = packing.Lengths([len(row.inputs) for row in rows], [len(row.targets) for row in rows])
        start = model.config.decoder_start_token_id
        read = [*(row.inputs for row in rows), *((start, *row.targets[:-1]) for row in rows)]
        # One look-up for both sides, since each makes a gradient as large as the vocabulary.
        inputs, shifted = model.shared(packing.joined(read, model)).split(
            [sum(lengths.inputs), sum(lengths.targets)], dim=1
        )
        result = model(
            inputs_embeds=inputs,
            decoder_inputs_embeds=shifted,
            packed=lengths,
            output_hidden_states=True,
            use_cache=False,
        )
        logits, labels = result.logits[0], packing.joined([row.targets for row in rows], model)[0]
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
        encoded = result.encoder_last_hidden_state[0].split(lengths.inputs)
        decoded = result.decoder_hidden_states[-1][0].split(lengths.targets)
        features = [torch.cat([row.mean(0), own[0]]) for row, own in zip(encoded, decoded, strict=True)]
        return list(map(Output, logits.split(lengths.targets), losses.split(lengths.targets), features))

    def _read(self, model: Any, prompts: Sequence[Ids]) -> Reading:
        lengths = list(map(len, prompts))
        encoded = model.encoder(input_ids=packing.joined(prompts, model), packed=packing.Lengths(lengths, []))
        states = pad_sequence(encoded.last_hidden_state[0].split(lengths), batch_first=True)
        return states, self._inputs(prompts, model)["attention_mask"]
