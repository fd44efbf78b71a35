"""A classifier with a head on its embedding, its probabilities and the n-grams of its input.

evolvesim copies this file into the folder of such a model. It needs only torch and transformers:

    pipeline("text-classification", FOLDER, trust_remote_code=True)("my parcel has not arrived")
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

BITS = 21
"""A token's id fits in this many bits, and so does a character's."""
LONGEST_TOKEN = 16
"""The characters of a token that count for n-grams."""


def pooled(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """Pool `states` (texts × tokens × width) over the tokens where `mask` (texts × tokens) is 1."""
    weights = mask[..., None].to(states.dtype)
    positions = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if mode == "cls":
        return states[:, 0]
    if mode == "lasttoken":
        return states[torch.arange(len(states)), (mask * positions).argmax(dim=1)]
    if mode == "max":
        return states.masked_fill(weights == 0, -1e9).amax(dim=1)
    if mode == "weightedmean":
        weights = weights * positions[:, None]
    total = weights.sum(dim=1).clamp(min=1e-9)
    return (states * weights).sum(dim=1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def embedded(states: Tensor, mask: Tensor, modes: Sequence[str]) -> Tensor:
    """Return an embedding of length 1 for each text, from its states pooled in each of these ways."""
    return normalize(torch.cat([pooled(states.float(), mask, mode) for mode in modes], dim=1))


def ngram_keys(tokens: Tensor, spellings: Tensor) -> Tensor:
    """Return a key for each distinct token, pair of tokens and triple of characters in one text.

    Args:
        tokens: The text's token ids.
        spellings: The characters of each token of the vocabulary, followed by zeros.
    """
    characters = spellings[tokens].long()
    characters = characters[characters > 0]
    pairs = (tokens[:-1] + 1) << BITS | tokens[1:]
    triples = characters[:-2] << 2 * BITS | characters[1:-1] << BITS | characters[2:]
    return torch.cat([tokens, pairs, -triples]).unique()


class RefitConfig(PreTrainedConfig):
    """The settings of the head. Those of the classifier beneath it are its `text_config`."""

    model_type = "evolvesim-refit"
    sub_configs: ClassVar = {"text_config": AutoConfig}
    has_no_defaults_at_init = True

    def __init__(
        self,
        text_config: Any = None,
        pooling: Sequence[str] = ("mean",),
        embedding_size: int = 0,
        tokens: int = 0,
        ngrams: int = 0,
        ngram_scores: int = 0,
        **settings: Any,
    ) -> None:
        if isinstance(text_config, dict):
            is_nested = text_config["model_type"] == self.model_type
            text_config = type(self)(**text_config) if is_nested else AutoConfig.for_model(**text_config)
        self.text_config, self.pooling, self.embedding_size = text_config, list(pooling), embedding_size
        self.tokens, self.ngrams, self.ngram_scores = tokens, ngrams, ngram_scores
        super().__init__(**settings)


class RefitForSequenceClassification(PreTrainedModel):
    """The classifier. The softmax of its logits is calibrated."""

    config_class = RefitConfig
    supports_gradient_checkpointing = _supports_sdpa = True

    def __init__(self, config: RefitConfig) -> None:
        super().__init__(config)
        beneath = config.text_config
        is_nested = beneath.model_type == config.model_type
        self.deployed = (type(self) if is_nested else AutoModelForSequenceClassification.from_config)(beneath)
        self.register_buffer("spellings", torch.zeros(config.tokens, LONGEST_TOKEN, dtype=torch.int32))
        self.register_buffer("ngrams", torch.zeros(config.ngrams, dtype=torch.long))
        self.register_buffer("idf", torch.zeros(config.ngrams))
        self.register_buffer("ngram_weights", torch.zeros(config.ngrams, config.ngram_scores))
        inputs = config.embedding_size + beneath.num_labels + config.ngram_scores
        self.head = nn.Linear(inputs, config.num_labels)
        self.post_init()

    @property
    def base_model(self) -> nn.Module:
        # Not by `base_model_prefix`, with which transformers would mix up tensors of one name in both.
        return self.deployed

    def get_input_embeddings(self) -> nn.Module:
        return self.deployed.get_input_embeddings()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **more: Any,
    ) -> SequenceClassifierOutput:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        more |= {"output_hidden_states": True, "return_dict": True}
        beneath = self.deployed(input_ids=input_ids, attention_mask=mask, **more)
        states = beneath.get("hidden_states") or beneath.decoder_hidden_states
        of_ngrams = [
            self.scores_of_ngrams(ids[is_token]) for ids, is_token in zip(input_ids, mask.bool(), strict=True)
        ]
        features = [
            embedded(states[-1], mask, self.config.pooling),
            beneath.logits.float().softmax(1),
            torch.stack(of_ngrams),
        ]
        logits = self.head(torch.cat(features, dim=1).to(self.head.weight.dtype))
        return SequenceClassifierOutput(
            loss=None if labels is None else cross_entropy(logits, labels),
            logits=logits,
            hidden_states=states if output_hidden_states else None,
        )

    def scores_of_ngrams(self, tokens: Tensor) -> Tensor:
        """Return the product of one text's TF-IDF vector and the n-grams' weights."""
        keys = ngram_keys(tokens, self.spellings)
        places = torch.searchsorted(self.ngrams, keys)
        is_within = places < len(self.ngrams)
        known = places[is_within][self.ngrams[places[is_within]] == keys[is_within]]
        return normalize(self.idf[known], dim=0) @ self.ngram_weights[known]
