"""Embeddings of whole texts by a sentence encoder, with the pooling and the prompt that it was trained with.

Those are read from the files that Sentence Transformers saves. Without them, it pools by the mean.
"""

import json
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear, normalize
from transformers import AutoModel
from transformers.utils import cached_file

from cluster.folders import Folder
from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.models.anatomy import usable_positions
from sim.models.loading import open_pretrained
from sim.models.modeling_refit import pooled
from sim.models.pooling import pooling_modes

USUAL_TOKENS = 256
"""How much an encoder reads that states no length of its own."""
BATCH_TOKENS = 4096
MOST_CACHED = 20_000
PROMPT_NAMES = ("STS", "sts", "query")
"""The prompts that suit a comparison of two texts of one kind, the best first."""
E5 = re.compile(r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
"""The E5 family, whose prompt is on its model cards and in none of its files."""
OTHER_ALPHABETS = re.compile(r"[\u0370-\u1dff\u1f00-\u1fff\uac00-\ud7af]{4,}")
"""Words in a script other than Latin, Chinese and Japanese, in which a token should hold several letters."""
MOST_TOKENS_A_LETTER = 0.75
OTHER_SCRIPTS = re.compile(r"(?:(?![\x00-\u024f\u1e00-\u1eff])[^\W\d])+")


class SentenceEncoder:
    """A sentence encoder on the CPU.

    Args:
        name: A hub name, or the absolute path of a folder.
    """

    def __init__(self, name: str) -> None:
        self._source = open_pretrained(ModelConfig(name=name, max_input_tokens=8), AutoModel, ["pooler."])
        self._name = name
        self._tokenizer = self._source.tokenizer
        self._model = self._source.load_model().eval()
        self._cached: dict[str, Tensor] = {}
        # A server's threads share it, and a tokenizer keeps its settings.
        self._tokenizing = threading.Lock()

        settings = self._settings("sentence_bert_config.json")
        wanted = settings.get("max_seq_length") or USUAL_TOKENS
        self._limit = min(wanted, usable_positions(self._source.architecture) or wanted)
        self._lower_case = settings.get("do_lower_case", False)
        self._prompt = self._stored_prompt()
        self._modes = ["mean"]
        self._skipped_tokens = 0
        self._layers: list[Callable[[Tensor], Tensor]] = []
        for module in self._settings("modules.json"):
            self._add_module(module["type"].rpartition(".")[2], module["path"])

    def embeddings(self, texts: Sequence[str]) -> Tensor:
        """Return a row of length 1 for each text."""
        found = {text: row for text in texts if (row := self._cached.get(text)) is not None}
        if new := [text for text in dict.fromkeys(texts) if text not in found]:
            ids = self._ids(new, truncation=True, max_length=self._limit)
            rows = self._source.in_batches(ids, len, BATCH_TOKENS, self._embed, self._model)
            found |= zip(new, rows, strict=True)
        if len(self._cached) > MOST_CACHED:
            self._cached.clear()
        self._cached.update({text: found[text] for text in new[:MOST_CACHED]})
        return torch.stack([found[text] for text in texts])

    def knows_script(self, text: str) -> bool:
        """Tell whether the vocabulary covers the scripts of `text`.

        An English one has no token for most Chinese characters, and only letters for Russian or Korean.
        """
        if self._tokenizer.unk_token_id in self._bare_ids(OTHER_SCRIPTS.findall(text)):
            return False
        words = OTHER_ALPHABETS.findall(text)
        return not words or len(self._bare_ids(words)) < MOST_TOKENS_A_LETTER * sum(map(len, words))

    def reads_whole(self, text: str) -> bool:
        """Tell whether all of `text` reaches the encoder: none of it is cut off, or unknown."""
        (ids,) = self._ids([text], verbose=False)
        return len(ids) <= self._limit and self._tokenizer.unk_token_id not in ids and self.knows_script(text)

    def _ids(self, texts: Sequence[str], **settings: Any) -> list[list[int]]:
        prompted = [self._prompt + text for text in texts]
        cased = [text.lower() for text in prompted] if self._lower_case else prompted
        with self._tokenizing:
            return self._tokenizer(cased, **settings)["input_ids"]

    def _bare_ids(self, words: Sequence[str]) -> list[int]:
        with self._tokenizing:
            return self._tokenizer(" ".join(words), add_special_tokens=False, verbose=False)["input_ids"]

    def _embed(self, ids: list[list[int]]) -> list[Tensor]:
        batch = self._source.batch(ids, self._model)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            states = self._model(**batch).last_hidden_state
            mask = batch["attention_mask"].clone()
            mask[:, : self._skipped_tokens] = 0
            vectors = torch.cat([pooled(states, mask, mode) for mode in self._modes], dim=1)
            for layer in self._layers:
                vectors = layer(vectors)
            return list(normalize(vectors))

    def _stored_prompt(self) -> str:
        settings = self._settings("config_sentence_transformers.json")
        prompts = settings.get("prompts") or {}
        for name in (settings.get("default_prompt_name"), *PROMPT_NAMES):
            if prompts.get(name):
                return prompts[name]
        return "query: " if E5.search(self._name) else ""

    def _add_module(self, kind: str, folder: str) -> None:
        if kind == "Pooling":
            settings = self._settings(f"{folder}/config.json", required=True)
            self._modes = pooling_modes(settings)
            if self._prompt and not settings.get("include_prompt", True):
                (ids,) = self._ids([""])
                self._skipped_tokens = len(ids) - (ids[-1] in self._tokenizer.all_special_ids)
        elif kind == "Dense":
            settings = self._settings(f"{folder}/config.json", required=True)
            weights = load_file(self._file(f"{folder}/model.safetensors", required=True))
            weight = weights["linear.weight"].float()
            bias = weights.get("linear.bias", torch.zeros(())).float()
            activation = getattr(nn, settings["activation_function"].rpartition(".")[2])()
            self._layers.append(lambda vectors: activation(linear(vectors, weight) + bias))
        elif kind == "Normalize":
            self._layers.append(normalize)
        elif kind != "Transformer":
            raise InputError(f"model.name={self._name} has a {kind} module, which is not supported.")

    def _settings(self, name: str, required: bool = False) -> Any:
        path = self._file(name, required)
        try:
            return json.loads(Path(path).read_text()) if path else {}
        except ValueError as error:
            raise InputError(f"Cannot read {name} of model.name={self._name}: {error}.") from error

    def _file(self, name: str, required: bool = False) -> Any:
        """Return the path of one of the encoder's files, or None if it has no such file."""
        weights = self._source.weights
        place = weights.path if isinstance(weights, Folder) else weights
        path = cached_file(
            place, name, revision=self._source.commit, _raise_exceptions_for_missing_entries=False
        )
        if required and not path:
            raise InputError(f"model.name={self._name} lacks {name}, which its modules.json calls for.")
        return path


@cache
def sentence_encoder(name: str, key: str) -> SentenceEncoder:
    """Return the encoder of this name, loaded once. An error calls it by its config `key`."""
    try:
        return SentenceEncoder(name)
    except InputError as error:
        raise InputError(str(error).replace("model.name", key)) from error
