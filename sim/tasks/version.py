"""What serves: weights alone, or weights and f_0 behind a policy."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_file, save_model

from sim.actors.messages import Doubt, Query
from sim.errors import InputError
from sim.tasks.base import ModelTask, timed
from sim.tasks.qa import QA
from strategies import Example, Kernel, Policy

T = TypeVar("T")
POLICY, FIRST, FORMAT = "policy.safetensors", "initial.safetensors", 1
BEHIND_POLICY = "behind-policy"
"""The variant under which a policy's weights are saved, so that `from_pretrained` cannot take them for it."""
NOTICE = """# This model answers through a serving policy

Its weights alone would answer otherwise than its report says, so `from_pretrained` does not find them.
Load it with `sim.Model(RUN)`, or ask it with `evolvesim ask RUN`, where RUN is the folder above this one.
"""


def variant_in(folder: Path) -> str | None:
    return BEHIND_POLICY if any(folder.glob(f"*.{BEHIND_POLICY}*")) else None


class Version:
    def __init__(self, task: ModelTask, model: Any, batch_tokens: int) -> None:
        self.task, self.model, self.batch_tokens = task, model, batch_tokens

    def answer(self, queries: Sequence[Any]) -> list[tuple[Any, float]]:
        """Each query's reply, and the seconds of its batch."""
        return self.task.answer(self.model, queries, self.batch_tokens)

    def doubts(self, queries: Sequence[Query]) -> list[Doubt]:
        assert isinstance(self.task, QA)
        return self.task.doubts(self.model, queries, self.batch_tokens)

    def correct(self, rows: Sequence[Example]) -> list[bool]:
        replies = self.answer([Query(row.question, row.context) for row in rows])
        assert isinstance(self.task, QA)
        return [self.task.is_right(text, row) for (text, _), row in zip(replies, rows, strict=True)]

    def save(self, folder: Path) -> None:
        self.task.save_model(self.model, folder)


class PolicyVersion(Version):
    task: QA

    def __init__(self, task: QA, model: Any, batch_tokens: int, first: Any, policy: Policy) -> None:
        """`first` is f_0."""
        super().__init__(task, model, batch_tokens)
        self.first, self.policy = first, policy

    def answer(self, queries: Sequence[Query]) -> list[tuple[str, float]]:
        def replies(batch: list[Query]) -> list[str]:
            return [doubt.answer for doubt in self._weigh(batch, even_if_abstaining=False)]

        return self._in_batches(queries, timed(replies))

    def doubts(self, queries: Sequence[Query]) -> list[Doubt]:
        return self._in_batches(queries, partial(self._weigh, even_if_abstaining=True))

    def save(self, folder: Path) -> None:
        self.task.save_model(self.model, folder, BEHIND_POLICY)
        (folder / "README.md").write_text(NOTICE, encoding="utf-8")
        save_model(self.first, str(folder / FIRST))
        settings: dict[str, Any] = vars(self.policy) | vars(self.policy.kernel) | {"format": FORMAT}
        del settings["kernel"]
        names = [name for name, value in settings.items() if isinstance(value, torch.Tensor)]
        tensors = {name: settings.pop(name).contiguous() for name in names}
        save_file(tensors, folder / POLICY, {"policy": json.dumps(settings)})

    def _weigh(self, queries: Sequence[Query], even_if_abstaining: bool) -> list[Doubt]:
        task, policy = self.task, self.policy
        drafts = task.draft(self.first, queries, policy.probe)
        abstain, route = policy.scores(torch.stack([features for _, features in drafts]))
        margins, answers = (abstain - policy.abstain_above).tolist(), [answer for answer, _ in drafts]
        routed = (route > policy.route_above).nonzero()[:, 0].tolist()
        if routed := [row for row in routed if even_if_abstaining or margins[row] <= 0]:
            prompts = [task.prompt_ids(queries[row].question, queries[row].context) for row in routed]
            for row, answer in zip(routed, task.generate(self.model, prompts), strict=True):
                answers[row] = answer
        return [
            # Weights that abstain by themselves leave the policy no answer to give.
            Doubt(answer, "", max(margin, 1.0))
            if task.abstains(answer)
            else Doubt(task.config.abstention if margin > 0 else answer, answer, margin)
            for answer, margin in zip(answers, margins, strict=True)
        ]

    def _in_batches(self, queries: Sequence[Query], compute: Callable[[list[Query]], list[T]]) -> list[T]:
        def length(query: Query) -> int:
            return len(self.task.prompt_ids(query.question, query.context))

        return self.task.in_batches(queries, length, self.batch_tokens, compute)


def load_version(task: QA, folder: Path, batch_tokens: int) -> Version:
    """`task` is that of the model in `folder`."""
    model = task.load_to_serve("cpu")
    if not ((folder / POLICY).exists() or task.variant):
        return Version(task, model, batch_tokens)
    first = task.load_to_serve("cpu")
    try:
        with safe_open(folder / POLICY, "pt") as file:
            saved = json.loads(file.metadata()["policy"]) | load_file(folder / POLICY)
        if (found := saved.pop("format")) != FORMAT:
            raise ValueError(f"it has format {found}, and this evolvesim reads {FORMAT}")
        kernel = Kernel(saved.pop("mean"), saved.pop("spread"), tuple(saved.pop("widths")))
        load_model(first, folder / FIRST)
        return PolicyVersion(task, model, batch_tokens, first, Policy(kernel, **saved))
    except Exception as error:
        raise InputError(f"Cannot read the serving policy in {folder}: {error}") from error
