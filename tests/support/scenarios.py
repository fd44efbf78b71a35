"""Short runs that the ZeRO ranks and the plain-torch reference both carry out."""

from dataclasses import dataclass, field

from cluster.config import UpdateConfig
from strategies import Episode, Feedback
from tests.support.tiny import dialogue_task_of, examples, task_of

SEED = 5
MEMORY = {"buffer_size": 10, "replay_size": 3}
OPTIONS = {
    "l2": {"lam": 3.0},
    "ewc": {"coefficient": 300.0, "fisher_size": 3},
    "er": MEMORY,
    "mir": MEMORY | {"candidates": 5},
    "agem": MEMORY,
    "derpp": MEMORY | {"top_k": 4, "alpha": 2.0, "beta": 0.5},
    "ip_reg": {"lam": 20.0},
    "offline": {"upstream_size": 2},
    "retrain": {"upstream_size": 2},
    "lwf": {"lam": 30.0, "size": 4, "top_k": 10_000},
    "merge": {"share": 0.6},
    "dpo": {"beta": 0.5},
    "kto": {"beta": 0.5},
    "memory": {"encoder": None},
    "grace": {"steps": 8, "radius": 0.3},
}
FOR_FOUR_STEPS = {"er": {"replay_size": 4}}
ADAMW = UpdateConfig(lr=3e-3, epochs=1, batch_size=3, weight_decay=0.5, clip=1.0)
SGD = UpdateConfig(lr=0.02, epochs=1, batch_size=3, weight_decay=0.5, clip=None, optimizer="sgd")


@dataclass(frozen=True)
class Scenario:
    strategy: str
    update: UpdateConfig = ADAMW
    model: str = "t5"
    changes: dict = field(default_factory=dict)
    lora: int | None = None
    precisions: tuple[str, ...] = ("fp32", "bf16")

    def task(self, models, **settings):
        open_task, name = (dialogue_task_of, "gpt2") if self.model == "dialogue" else (task_of, self.model)
        return open_task(models / name, lora={"rank": self.lora, "alpha": 4}, **settings)

    def options(self, part):
        return OPTIONS.get(part, {}) | self.changes.get(part, {})

    @property
    def stages(self):
        return (1, 2) if "ip_reg" in self.strategy else (1, 2, 3)


SCENARIOS = {
    **{name: Scenario(name) for name in ("frozen", "finetune", "l2", "ewc", "er", "mir", "agem", "offline")},
    "retrain": Scenario("retrain"),
    **{name: Scenario(name) for name in ("er+ip_reg", "er+ip_optim", "mir+ip_reg+l2", "mir+ip_optim")},
    "er+merge": Scenario("er+merge"),
    # The first gradient of their added loss is 0 but for rounding, which AdamW would magnify.
    "derpp": Scenario("derpp", SGD),
    "lwf": Scenario("lwf", SGD),
    "lwf on the top tokens, merged toward f_0": Scenario(
        "lwf+merge", SGD, "chat", {"lwf": {"top_k": 3, "lam": 100.0}, "merge": {"toward": "initial"}}
    ),
    "dpo": Scenario("dpo", SGD),
    "dpo against f_0, smoothed and with replay": Scenario(
        "er+dpo", SGD.model_copy(update={"label_smoothing": 0.1}), "chat", {"dpo": {"reference": "base"}}
    ),
    "kto with replay and a penalty": Scenario(
        "er+kto+l2", SGD, "chat", {"kto": {"reference": "base"}} | FOR_FOUR_STEPS
    ),
    "unlikelihood with replay": Scenario(
        "er+unlikelihood", SGD, changes={"unlikelihood": {"lam": 400.0}} | FOR_FOUR_STEPS
    ),
    "online ewc": Scenario("ewc", SGD, changes={"ewc": {"online": True, "decay": 0.5, "coefficient": 200.0}}),
    "ip_optim by element": Scenario(
        # Without decay, which would magnify each product whose sign is a matter of rounding.
        "er+ip_optim",
        SGD.model_copy(update={"weight_decay": 0}),
        changes={"ip_optim": {"granularity": "element", "weight": 9}},
    ),
    "ip_reg by sgd": Scenario("er+ip_reg", SGD, changes={"ip_reg": {"lam": 2.0}}),
    "bart, summed and smoothed": Scenario(
        "er+l2+ewc",
        SGD.model_copy(update={"reduction": "sum", "label_smoothing": 0.1, "epochs": 2, "clip": 5.0}),
        "bart",
        {"er": {"fresh": True}, "ewc": {"coefficient": 3.0}},
    ),
    # By SGD: some of these gradients are 0 but for rounding, which AdamW would magnify.
    "dialogue": Scenario("er+l2+ewc", SGD, "dialogue", {"ewc": {"coefficient": 30.0}}),
    "dialogue with lora": Scenario("er+ewc", SGD, "dialogue", {"ewc": {"coefficient": 900.0}}, lora=2),
    "decoder-only": Scenario("mir+l2", SGD, "chat"),
    # Adapters move the losses so little that bf16's rounding changes which examples MIR replays.
    "t5 with lora": Scenario("mir+ewc", lora=2, precisions=("fp32",)),
    "t5 with lora and random replay": Scenario("er+ewc", lora=2),
}
GUARDED = Scenario(
    "guarded",
    SGD.model_copy(update={"lr": 0.1, "epochs": 3}),
    changes={"guarded": {"budget": 100, "probe": "{context} {question}"}},
)
"""Its weights learn as `er`'s do. Its heads have a reference of their own."""
RESPONDING = {name: Scenario(name) for name in ("grace", "memory")}
"""They train no weights, and have references of their own."""


def upstream(task):
    return examples(task, "upstream", 8)


def episodes(task):
    """In batches of three, these errors give two ranks 2 + 1 rows, 1 + 1 rows, and 1 row + none."""
    rows = examples(task, "evolving", 14)
    # Some errors have no rejected reply, and one success has one.
    rejected = [
        Feedback(number, row.answers, query=row.query, rejected="cats" + " tea" * (number % 3))
        for number, row in enumerate(rows)
        if number not in (1, 6, 7, 13)
    ]
    return [
        Episode(1, rows[:4], rows[12:], feedback=[*rejected[:3], rejected[-1]]),
        Episode(2, [], rows[12:]),
        Episode(3, rows[4:9], [], feedback=rejected[3:6]),
        Episode(4, rows[9:12], [], feedback=rejected[6:9]),
    ]
