"""A sequence classifier whose head has spare rows, for labels that are yet to come."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING, AutoModelForSequenceClassification

from cluster.errors import TrainingError
from cluster.folders import Folder
from cluster.training.task import wants_features
from sim.config.schema import ModelConfig
from sim.core.errors import InputError
from sim.core.files import follow_umask
from sim.models import first_tokens, lora
from sim.models.base import Generation, Ids, Prompt, Request
from sim.models.editing import is_editing, prompts_at
from sim.models.first_tokens import FirstTokens
from sim.models.labels import NO_ROW, Labels
from sim.models.loading import (
    check_embeddings,
    check_positions,
    check_weights,
    find_file,
    is_encoder_only,
    read_files,
)
from sim.models.modeling_refit import embedded, ngram_keys
from sim.models.packing import Places, flat, is_packable, means, padded_places
from sim.models.pooling import pooling_modes
from sim.models.pretrained import ModelFiles, Pretrained, padded
from sim.models.readings import Reading, cached
from sim.models.refitted import joined, spellings_of
from sim.models.row_attention import on_device
from strategies import Answer, Example, Output, Responder
from strategies.encodings import ABSTENTION, Encodings
from strategies.head import Head, label_answers
from strategies.sampling import Sampling, choose_label

POOLING_FILE = "1_Pooling/config.json"
"""Where Sentence Transformers saves how an encoder was trained to pool."""
ONE_BATCH = 2**30
"""A limit on tokens for inputs that their caller has batched already."""
SINGLE_LABEL = "single_label_classification"
SETFIT_FILES = ("config_setfit.json", "model_head.pkl")
"""Older SetFit models have only the second. It is a pickle, and is never opened."""


def is_classifier(architecture: Any) -> bool:
    """Tell whether a model was stored with a head that classifies texts."""
    return any(name.endswith("ForSequenceClassification") for name in architecture.architectures or ())


def is_encoder(architecture: Any) -> bool:
    """Tell whether a model can be given such a head, and cannot write."""
    return type(architecture) in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING and is_encoder_only(architecture)


class Classifier(Pretrained):
    """f_0 as a classifier. Each model that it loads has `known_labels`, which name the head's first rows.

    The other rows are masked. So the head keeps one shape, as ZeRO needs, while labels are added.

    Args:
        files: What has been read of the stored model.
        rows: The rows of its head.
        is_bare: Whether the stored model has no head yet.
        label_key: A function that is equal for all spellings of one label.
    """

    model_class = AutoModelForSequenceClassification
    padding_on_cpu = 64  # With no decoding and few logits, a pass has little overhead.
    head: str

    def __init__(
        self, files: ModelFiles, rows: int, is_bare: bool, label_key: Callable[[str], str] = str
    ) -> None:
        super().__init__(files)
        architecture = self.architecture
        self.rows = rows
        self._label_key = label_key
        if is_packable(architecture, first_tokens.FAMILIES):
            self.packs_on = ("cpu", "cuda")
        self.is_bare = is_bare
        self.labels: list[str] = []
        """The labels that f_0 knows."""
        with torch.device("meta"):
            skeleton = self.model_class.from_config(
                deepcopy(architecture), trust_remote_code=self.config.trust_remote_code
            )
        inside = set(skeleton.base_model.modules())
        layers = {name: layer for name, layer in skeleton.named_modules() if layer not in inside}
        self.head = [name for name, layer in layers.items() if isinstance(layer, nn.Linear)][-1]
        if self.is_bare:
            added = [name for name, layer in skeleton.named_children() if layer not in inside]
            self.new_layers = tuple(f"{name}." for name in (*added, f"{skeleton.base_model_prefix}.pooler"))
        else:
            self.labels = [str(name).strip() for _, name in sorted(architecture.id2label.items())]

    def prepare(self, model: Any) -> None:
        """Widen the head. A spare row starts as the mean of the trained ones, and so outscores no label.

        Any other new layer starts as the identity, so that the head reads the encoder's own features.
        """
        old = model.get_submodule(self.head)
        trained = 0 if self.is_bare else self.architecture.num_labels

        def widened(values: Tensor) -> Tensor:
            kept = values[:trained].float()
            mean = kept.sum(0, keepdim=True) / max(trained, 1)
            return torch.cat([kept, mean.repeat_interleave(self.rows - trained, dim=0)])

        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear) and f"{name}.".startswith(self.new_layers):
                _pass_through(layer)
        model.set_submodule(self.head, _linear(*map(widened, old.parameters())))
        model.known_labels = list(self.labels)
        if self.packs_on:
            first_tokens.enable(model)
        model.config.get_text_config().pad_token_id = self.tokenizer.pad_token_id

    def adapt(self, model: Any) -> None:
        lora.inject(model, self.config.lora, spared=[self.head])
        model.get_submodule(self.head).requires_grad_(True)

    def make_plain(self, model: Any) -> None:
        """Drop the spare rows too, and put the labels in the model's config."""
        super().make_plain(model)
        head = model.get_submodule(self.head)
        labels = model.known_labels
        model.set_submodule(self.head, _linear(*(values[: len(labels)] for values in head.parameters())))
        model.config.id2label = dict(enumerate(labels))
        model.config.label2id = {label: row for row, label in enumerate(labels)}
        model.config.problem_type = SINGLE_LABEL

    def save_model(self, model: Any, folder: Path, variant: str | None = None) -> None:
        super().save_model(model, folder, variant)
        self._save_tokenizer(folder)

    def save_with(self, responder: Responder, folder: Path) -> bool:
        # A model with code of its own cannot be built inside another.
        if not isinstance(responder, Head) or self._code.sources:
            return False
        base_model = self.load_with(())
        self.make_plain(base_model)
        model = joined(base_model, responder, self._spellings, self._pooling, self.config.abstention)
        model.save_pretrained(folder, max_shard_size="4GB")
        follow_umask(*folder.glob("*.safetensors"))
        self._save_tokenizer(folder)
        return True

    def _save_tokenizer(self, folder: Path) -> None:
        tokenizer = deepcopy(self.tokenizer)
        tokenizer.model_max_length = self.config.max_input_tokens  # Where `truncation=True` cuts a text.
        tokenizer.save_pretrained(folder)

    def rows_of(self, names: Sequence[str]) -> Labels:
        """Return the rows of a head that knows these labels."""
        return Labels(names, self.config.abstention, self._label_key)

    def answer_ids(self, answer: str) -> tuple[int, ...]:
        """Return the label's row in f_0. A new label gets its row from `register_labels`."""
        return (self.rows_of(self.labels).row([answer]),)

    def register_labels(self, module: Any, rows: Sequence[Example]) -> Sequence[Example]:
        """Give each new label the next spare row. A label for which none is left is not learned."""
        extended = self.rows_of(module.known_labels).extended(row.answers for row in rows)
        module.known_labels = extended[: self.rows]
        targets = self._targets(module, rows)
        return [replace(row, targets=(target,)) for row, target in zip(rows, targets, strict=True)]

    def state(self, module: Any) -> list[str]:
        return list(module.known_labels)

    def load_state(self, module: Any, state: list[str]) -> None:
        module.known_labels = list(state)

    def outputs(self, model: Any, rows: Sequence[Example], label_smoothing: float) -> list[Output]:
        """Return the logits of the known labels. A row whose label is not among them has no loss."""
        logits, features = self.classify(model, [row.inputs for row in rows], wants_features())
        targets = on_device(self._targets(model, rows), logits.device)
        losses = cross_entropy(
            logits, targets, ignore_index=NO_ROW, reduction="none", label_smoothing=label_smoothing
        )
        return list(map(Output, logits.split(1), losses.split(1), features))

    def generate(
        self, module: Any, requests: Sequence[Request], stream: bool = False, lockstep: bool = False
    ) -> Iterator[Generation]:
        """Yield each request's likeliest label, or one that is sampled from the softmax."""
        with self.inferring(module):
            logits = self._logits(module, [request.prompt.ids for request in requests])
        likeliest = logits.argmax(1).tolist()
        for index, request in enumerate(requests):
            if request.temperature or request.alternatives is not None:
                sampling = Sampling(
                    request.temperature, request.top_p, request.seed, request.alternatives or 0
                )
                label = choose_label(logits[index], module.known_labels, sampling)
                yield Generation(index, label.text, "stop", tokens=(label,))
            else:
                yield Generation(index, module.known_labels[likeliest[index]], "stop")

    def abstention_margins(
        self, module: Any, prompts: Sequence[Prompt], abstains: Callable[[str], bool]
    ) -> list[Answer]:
        logits = self._logits(module, [prompt.ids for prompt in prompts])
        row = self.rows_of(module.known_labels).row(())
        return label_answers(logits, module.known_labels, None if row == NO_ROW else row)

    def readings(self, base_model: Any, inputs: Sequence[Ids], batch_tokens: int) -> list[Reading]:
        """Return what f_0 makes of each input, in batches of at most `batch_tokens`."""

        def read(new: Sequence[Ids]) -> list[Reading]:
            with self.inferring(base_model):
                return self.in_batches(new, len, batch_tokens, partial(self._read, base_model), base_model)

        if self.reuses == "nothing":
            return read(inputs)
        found, saved = cached((self.revision, self.precision(base_model.device.type)), inputs, read)
        self.seconds_saved += saved
        return found

    def encodings(self, base_model: Any, inputs: Sequence[Ids], batch_tokens: int) -> Encodings:
        """Return f_0's frozen features of some inputs."""
        if not inputs:  # Its tensors still need their widths.
            return self.encodings(base_model, [tuple(self.tokenizer("a")["input_ids"])], 1).where(
                torch.tensor([False])
            )
        readings, ngrams = self.readings(base_model, inputs, batch_tokens), []
        for ids, reading in zip(inputs, readings, strict=True):
            if reading.ngrams is None:
                reading.ngrams = ngram_keys(torch.tensor(ids, dtype=torch.long), self._spellings)
            ngrams.append(reading.ngrams)
        abstention = self.rows_of(self.labels).row(())
        return Encodings(
            embeddings=torch.stack([reading.embedding for reading in readings]),
            probabilities=torch.stack([reading.logits for reading in readings]).softmax(1),
            labels=tuple(ABSTENTION if row == abstention else label for row, label in enumerate(self.labels)),
            ngrams=torch.cat(ngrams),
            ngram_counts=torch.tensor([len(keys) for keys in ngrams]),
        )

    @property
    def _pooling(self) -> list[str]:
        return getattr(self.architecture, "pooling", None) or ["mean"]

    @cached_property
    def _spellings(self) -> Tensor:
        return spellings_of(self.tokenizer)

    def _logits(self, module: Any, inputs: Sequence[Ids]) -> Tensor:
        if self.reuses != "answers":
            return self.classify(module, inputs)[0]
        return torch.stack([reading.logits for reading in self.readings(module, inputs, ONE_BATCH)])

    def _read(self, base_model: Any, inputs: Sequence[Ids]) -> list[Reading]:
        started = time.perf_counter()
        logits, states, places = self._forward(base_model, inputs, with_states=True)
        lengths = [len(ids) for ids in inputs]
        last = pad_sequence(states[flat(places)].chunk(2, dim=1)[1].split(lengths), batch_first=True)
        mask = padded([[1] * length for length in lengths], 0, base_model)
        features, embeddings = means(states, places).cpu(), embedded(last, mask, self._pooling).cpu()
        logits = logits.contiguous()  # Or each reading would hold the spare rows' logits too.
        a_token = (time.perf_counter() - started) / sum(lengths)
        return list(
            map(Reading, logits.cpu(), features, embeddings, [a_token * length for length in lengths])
        )

    def _targets(self, model: Any, rows: Sequence[Example]) -> list[int]:
        known = self.rows_of(model.known_labels)
        return [known.row(row.answers) if row.targets[0] == NO_ROW else row.targets[0] for row in rows]

    def classify(
        self, model: Any, inputs: Sequence[Sequence[int]], with_features: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return each input's logits for the known labels, and its features.

        Those are the means of its middle and last hidden states. Unless asked for, they have no width.
        """
        logits, states, places = self._forward(model, inputs, with_features)
        return logits, means(states, places) if with_features else logits.new_empty(len(logits), 0)

    def _forward(
        self, model: Any, inputs: Sequence[Sequence[int]], with_states: bool
    ) -> tuple[Tensor, Tensor, Places]:
        """Return the logits, each token's middle and last states side by side, and the rows' places."""
        if self.packs(model):
            packed = FirstTokens(inputs, needs_all=with_states or is_editing(), device=model.device)
            batch = packed.inputs(model)
            places = packed.places
        else:
            batch = self.batch(inputs, model)
            places = padded_places(inputs)
        with prompts_at(places):
            result = model(**batch, output_hidden_states=with_states)
        logits = result.logits[:, : len(model.known_labels)].float()
        if not with_states:
            return logits, logits.new_empty(0), places
        *layers, last = result.get("hidden_states") or result.decoder_hidden_states
        layers.append(packed.last_states if self.packs(model) else last)
        states = torch.cat([layers[len(layers) // 2], layers[-1]], dim=2).detach().float()
        return logits, states.flatten(0, 1), places


def open_classifier(config: ModelConfig, rows: int, label_key: Callable[[str], str]) -> Classifier:
    """Open `model.name` as a classifier with room for `rows` labels, which `label_key` tells apart."""
    files = read_files(config)
    architecture = files.architecture
    name = f"model.name={config.name}"
    source = files.weights.path if isinstance(files.weights, Folder) else files.weights
    if any(find_file(source, files.revision, file) for file in SETFIT_FILES):
        raise InputError(
            f"{name} is a SetFit model, whose head transformers cannot load, so a run would not start from "
            "the classifier that you have. To give its encoder a new head, save the encoder alone, with "
            "`model.model_body.save(FOLDER)`, and give that folder as model.name."
        )
    has_class = type(architecture) in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    if not has_class and Classifier.model_class.__name__ not in getattr(architecture, "auto_map", ()):
        raise InputError(
            f"{name} is a {architecture.model_type} model, which transformers cannot make a classifier."
        )
    has_head = is_classifier(architecture) or _loads_as_classifier(files)
    usual = SINGLE_LABEL if architecture.num_labels > 1 else "regression"
    problem = architecture.problem_type or usual
    if has_head and problem != SINGLE_LABEL:
        raise InputError(f"{name} is for {problem}, and task=classify gives each text one label.")
    if files.tokenizer.pad_token is None and files.tokenizer.eos_token is None:
        raise InputError(f"The tokenizer of {name} has no token to pad with.")
    if pooling := find_file(source, files.revision, POOLING_FILE):
        # There, it is saved with every model that descends from this one.
        architecture.pooling = pooling_modes(json.loads(pooling.read_text()))
    classifier = Classifier(files, rows, is_bare=not has_head, label_key=label_key)
    check_positions(classifier, "max_input_tokens")
    check_embeddings(classifier, check_weights(classifier), files.tokenizer("")["input_ids"])
    return classifier


def _loads_as_classifier(files: ModelFiles) -> bool:
    """Tell whether a model has a whole head, although its config.json names no class of transformers."""
    if any(hasattr(transformers, name) for name in files.architecture.architectures or ()):
        return False
    with suppress(TrainingError), torch.random.fork_rng(devices=[]):
        return bool(Classifier(files, rows=0, is_bare=False).load_stored())
    return False


def _pass_through(layer: nn.Linear) -> None:
    nn.init.eye_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def _linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer
