"""A classifier and the head of `refit`, joined into one model that transformers loads."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForSequenceClassification

from sim.models.modeling_refit import LONGEST_TOKEN, RefitConfig, RefitForSequenceClassification
from strategies.head import Head

# So evolvesim opens such a folder with its own copy of the code, and saves a copy into each new one.
AutoConfig.register(RefitConfig.model_type, RefitConfig)
AutoModelForSequenceClassification.register(RefitConfig, RefitForSequenceClassification)
RefitConfig.register_for_auto_class()
RefitForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")


def spellings_of(tokenizer: Any) -> Tensor:
    """Return the characters that each token adds to a text, in lower case and followed by zeros."""
    decode = partial(tokenizer.batch_decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    # A text's first token loses its space, so each is read from its second place.
    once, twice = (decode([[token] * count for token in range(len(tokenizer))]) for count in (1, 2))
    added = [both[len(first) :].lower() or " " for first, both in zip(once, twice, strict=True)]
    padded = "".join(text[:LONGEST_TOKEN].ljust(LONGEST_TOKEN, "\0") for text in added)
    return torch.frombuffer(bytearray(padded.encode("utf-32-le")), dtype=torch.int32).view(-1, LONGEST_TOKEN)


def joined(classifier: Any, head: Head, spellings: Tensor, pooling: list[str], abstention: str) -> Any:
    """Return one model whose logits are the head's.

    Args:
        classifier: f_0, as transformers stores it.
        head: The head on its features.
        spellings: What `spellings_of` returns for its tokenizer.
        pooling: The ways in which its states were pooled for the head.
        abstention: The name of the label of a text that has no right answer.
    """
    labels, ngrams = [label or abstention for label in head.labels], len(head.vocabulary.ngrams)
    of_embedding, of_ngrams = head.weights.split([len(head.weights) - ngrams, ngrams])
    beneath = deepcopy(classifier.config)
    beneath.name_or_path = ""  # It may be a path on this machine.
    config = RefitConfig(
        text_config=beneath,
        pooling=pooling,
        embedding_size=len(of_embedding),
        tokens=len(spellings),
        ngrams=ngrams,
        ngram_scores=len(labels),
        id2label=dict(enumerate(labels)),
        label2id={label: row for row, label in enumerate(labels)},
        problem_type=classifier.config.problem_type,
    )
    with torch.device("meta"):
        model = RefitForSequenceClassification(config)
    model.deployed = classifier
    identity = torch.eye(len(labels))
    weight = torch.cat([of_embedding.T, identity[:, : len(head.trust)] * head.trust, identity], dim=1)
    tensors = {
        "spellings": spellings,
        "ngrams": head.vocabulary.ngrams,
        "idf": head.vocabulary.idf,
        "ngram_weights": of_ngrams.clone(),
        "head.weight": weight / head.temperature,
        "head.bias": head.biases / head.temperature,
    }
    model.load_state_dict(tensors, strict=False, assign=True)
    return model
