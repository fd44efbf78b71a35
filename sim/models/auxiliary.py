"""The small models that strategies name. They load during a run, so their errors are training errors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from cluster.errors import TrainingError
from sim.core.errors import InputError

if TYPE_CHECKING:  # Checking a config imports this module, and should not wait for torch.
    from torch import Tensor

    from sim.models.entailment import EntailmentModel
    from sim.models.sentences import SentenceEncoder


class AuxiliaryModels:
    """Runs such models by their hub name or folder. Each is loaded at its first use in a process."""

    def embeddings(self, texts: Sequence[str], encoder: str) -> Tensor:
        """Return a row of length 1 for each text."""
        return encoder_of_strategy(encoder).embeddings(texts)

    def encoder_reads(self, text: str, encoder: str) -> bool:
        """Tell whether the encoder reads all of `text`."""
        return encoder_of_strategy(encoder).reads_whole(text)

    def entailment(self, pairs: Sequence[tuple[str, str]], verifier: str) -> list[float]:
        """Return how likely each pair's first text entails its second."""
        return verifier_of_strategy(verifier).probabilities(pairs)


def encoder_of_strategy(name: str) -> SentenceEncoder:
    """Return the sentence encoder of this hub name or folder."""
    from sim.models.sentences import sentence_encoder

    try:
        return sentence_encoder(name, "encoder")
    except InputError as error:
        raise TrainingError(f"the strategy's sentence encoder cannot be used: {error}") from error


@cache
def verifier_of_strategy(name: str) -> EntailmentModel:
    """Return the entailment model of this hub name or folder, loaded once."""
    from sim.models.entailment import EntailmentModel

    try:
        return EntailmentModel(name)
    except InputError as error:
        cause = str(error).replace("model.name", "verifier")
        raise TrainingError(f"the strategy's entailment model cannot be used: {cause}") from error
