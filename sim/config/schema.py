"""The config, and every section of it but `data`. A field's docstring is its entry in docs/config.md."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cluster.config import ClusterConfig, Section, UpdateConfig
from sim.config.data import DataConfig, Revision, absolute, as_list

DEMO_MODEL = "demo"
NO_BUDGET = 100.0
"""A budget of this many points is none, since no more can be lost."""
MOST_TRIALS = 1000
MOST_EPISODES = 100_000
MOST_QUERIES = 10_000_000
"""The most queries in a sampled stream, which is drawn whole before it is served."""
METHOD_SECTIONS = ("update", "params", "trigger", "feedback", "gate")
"""The sections in which the rows of a comparison may differ, beside their strategy."""
TRAINED_WEIGHTS = ("lora", "train_embeddings", "train_layers")
"""The keys under `model` in which they may differ too, since those change none of f_0's answers."""
WORKFLOW_SECTIONS = ("by_strategy", "compare", "sweep", "fisher", "serve")
"""The sections that a run itself does not read. Its own entry of `by_strategy` is in its other keys."""
COMMAND_SECTIONS = ("pretrain", *WORKFLOW_SECTIONS)
"""The sections that change no run, except through its f_0, which has a fingerprint."""
MACHINE_SECTIONS = ("cluster", "checkpoint", "requests")
"""The sections that say how a run is carried out, and not what it computes."""


def located_model(name: str) -> str:
    """Return a model's name, made absolute if it is that of a folder."""
    is_folder = name.startswith(("/", ".", "~")) or (name != DEMO_MODEL and Path(name).is_dir())
    return absolute(name) if is_folder else name


def located_unless_remote(name: str, info: ValidationInfo) -> str:
    """Do as `located_model`, unless an `endpoint` stands before the name in its section."""
    return name if info.data.get("endpoint") else located_model(name)


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be a server's base URL, such as http://127.0.0.1:8080/v1")
    return url.rstrip("/").removesuffix("/chat/completions")


Url = Annotated[str, AfterValidator(_checked_url)]


class LoraConfig(Section):
    """The `model.lora` section: low-rank adapters."""

    rank: int | None = Field(None, ge=1, le=4096)
    """Train only LoRA adapters of this rank, at most 4,096; null trains every weight."""
    alpha: float = Field(16.0, gt=0)
    """An adapter's output is scaled by `alpha` ÷ `rank`."""
    targets: list[str] | None = Field(None, min_length=1)
    """How the names of the adapted layers end; null for every linear layer but the output and any experts."""


class ModelConfig(Section):
    """The `model` section: the model as deployed, its limits and its prompt."""

    endpoint: Url | None = None
    """The base URL of an OpenAI-compatible server that runs the model. Its key is in `OPENAI_API_KEY`."""
    name: Annotated[str, Field(min_length=1), AfterValidator(located_unless_remote)]
    """The model as deployed: a hub name, a folder, its name at the `endpoint`, or `demo` for a tiny one."""
    revision: Revision | None = None
    """The branch, tag or commit of a model on the hub; null for its main branch."""
    trust_remote_code: bool = False
    """Run the Python code that comes with a model which transformers does not know. Read that code first."""
    max_input_tokens: int = Field(256, ge=8)
    """The longest prompt. Contexts are shortened to fit."""
    max_answer_tokens: int = Field(32, ge=2)
    """The longest answer, with its end token."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Replaces every dropout rate of the model; null keeps them."""
    beams: int = Field(1, ge=1)
    """Beams in decoding; 1 is greedy."""
    prompt: str = "question: {question} context: {context}"
    """The model's input. For `generate` it is `{input}` by default, and may have a `{context}` too."""
    chat_template: bool = True
    """`false` ignores the tokenizer's chat template, which some base models have but never learned."""
    chat_date: date = date(2026, 1, 1)
    """The date that a chat template takes for today's, so that a run repeats on another day."""
    abstention: str = "unanswerable"
    """What the model says when a question has no answer."""
    precision: Literal["fp32", "bf16", "auto"] = "fp32"
    """That of the model's arithmetic. The optimiser stays in fp32. `auto` is bf16 where that is faster."""
    train_embeddings: bool = True
    """`false` freezes the embeddings of tokens and positions, and the output layer."""
    train_layers: int | None = Field(None, ge=1)
    """Train only this many of the last blocks, and what follows them; null for all."""
    lora: LoraConfig = LoraConfig()

    @field_validator("precision", mode="before")
    @classmethod
    def _refuse_fp16(cls, precision: Any) -> Any:
        if precision in ("fp16", "float16"):
            raise ValueError("fp16 is not offered, since T5's activations overflow in it. Use bf16")
        return precision


class StreamConfig(Section):
    """The `stream` section: which queries arrive, and when."""

    source: str | None = None
    """`sampled`, `log`, `epochs` or `my_file.py:MyStream`; null for the task's, or with a log `log`."""
    episodes: int = Field(20, ge=1, le=MOST_EPISODES)
    """The episodes, or in dialogue the epochs: at most 100,000, with at most 10,000,000 sampled queries."""
    size: int = Field(32, ge=1, le=1_000_000)
    """The queries in an episode; at most 1,000,000. In the dialogue task, the most turns to train on."""
    alpha: float = Field(0.7, ge=0, le=1)
    """The factor by which the upstream share of the queries shrinks each episode. Lower drifts sooner."""
    gamma: float = Field(0.5, ge=0, le=1)
    """Of the queries that are not upstream, the share from `data.evolving`. The rest are from `data.ood`."""
    beta: float = Field(0.5, ge=0, le=1)
    """The chance that the domain with most of an episode's `data.ood` queries has most of the next one's."""
    log: Annotated[str, Field(min_length=1), AfterValidator(absolute)] | None = None
    """Your own queries: a file, a folder or a glob. It replaces `episodes`, `alpha`, `beta` and `gamma`."""
    feedback: Annotated[str, Field(min_length=1), AfterValidator(absolute)] | None = None
    """Feedback that arrived later, which is joined to the log by id."""
    served: Annotated[str, Field(min_length=1), AfterValidator(absolute)] | None = None
    """A server's folder, whose traffic replaces any other stream. `--log` on that folder sets it."""
    first_part: float = Field(0.0, ge=0, lt=1)
    """The share of the log that stands in for upstream data, if there is none; 0.2 with `--log`."""
    last_part: float = Field(0.0, ge=0, lt=1)
    """The share of the log that is held out, to test on later traffic; 0.2 with `--log`."""
    part: Literal["all", "earlier", "later"] | None = None
    """`all` replays every row. Without a `last_part`, a half can be named; validation takes `earlier`."""

    @property
    def holds_out(self) -> bool:
        """Whether the log's last part is kept from the run, to test it."""
        return bool(self.last_part) and self.part != "all" and not self.served

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if not self.log and (self.feedback or self.first_part or self.last_part):
            raise ValueError("its `feedback`, `first_part` and `last_part` need stream.log")
        if self.first_part + self.last_part >= 1:
            raise ValueError("its `first_part` and `last_part` leave nothing to replay")
        if self.last_part and self.part not in (None, "all"):
            raise ValueError(
                f"its `part` cannot be {self.part} beside a `last_part`, which is the later part"
            )
        return self


class FeedbackConfig(Section):
    """The `feedback` section: what feedback simulated users give, and how often, late and reliably."""

    share: float = Field(1.0, ge=0, le=1)
    """The chance that a query gets feedback, whether its answer was right or wrong."""
    delay: int = Field(0, ge=0)
    """Episodes that pass before feedback arrives."""
    wrong: float = Field(0.0, ge=0, le=1)
    """The chance that feedback is mistaken: its label is that of another query, or its thumb is turned."""
    corrections: float = Field(1.0, ge=0, le=1)
    """The chance that feedback gives the right answer. The rest is only a thumbs-up or a thumbs-down."""
    stars: bool = False
    """Give one to five stars in place of a thumb: five if right, else by the words shared with the answer."""
    comments: float = Field(0.0, ge=0, le=1)
    """The chance that feedback on a wrong reply has a comment: `too long`, `too short` or `wrong`."""


class GateConfig(Section):
    """The `gate` section: what a new version must pass to go live."""

    budget: float | None = Field(None, ge=0, le=100)
    """The most points that a version may lie below the deployed model on any kind of question, or null."""
    nfr: float | None = Field(None, ge=0, le=100)
    """The highest percentage of the gate's questions that may go from right, as deployed, to wrong."""
    size: int = Field(200, ge=1)
    """The most calibration questions of each kind that the gate asks."""
    corrections: int = Field(100, ge=0, le=10_000)
    """How many of the latest learned corrections the gate asks too, under its `budget`; at most 10,000."""
    retries: int = Field(8, ge=0, le=100)
    """How many more updates get feedback that one had to leave out, before it is set aside; at most 100."""
    reference: Literal["first", "base"] = "first"
    """With `start_from`, what the limits are measured from: the `first` version, or the `base` model."""
    trial: Literal["shadow", "canary"] | None = None
    """Before a version goes live, try it unseen in the `shadow`, or on some queries as a `canary`."""
    canary_share: float = Field(0.2, gt=0, lt=1)
    """The share of the queries that a canary answers."""
    trial_queries: int = Field(1000, ge=1, le=100_000)
    """The queries after which a version on trial goes live, unless it was shown worse; at most 100,000."""

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by key. With none, there is no gate."""
        return {key: limit for key in ("budget", "nfr") if (limit := getattr(self, key)) is not None}


class CheckpointConfig(Section):
    """The `checkpoint` section: saving a run, and recovering it."""

    every: int | None = Field(None, ge=0)
    """Episodes between checkpoints; 0 for none, and null for as often as takes 3% of the time."""
    restarts: int = Field(3, ge=0)
    """How often a run or a sweep's trial replaces its actors after one has died."""


class RequestsConfig(Section):
    """The `requests` section: how `model.endpoint`, and that of `scorer=llm`, are asked."""

    limit: int | None = Field(None, ge=0)
    """The most requests for one folder of results, over all attempts; null for no limit."""
    at_once: int = Field(8, ge=1, le=1024)
    """The most requests that one process has under way; at most 1,024."""
    retries: int = Field(6, ge=0, le=100)
    """How often a request is sent again after a timeout, a rate limit or a server's error; at most 100."""
    timeout: float = Field(300.0, gt=0)
    """The seconds to wait for one reply."""


class EvalConfig(Section):
    """The `eval` section: the test sets, and how often they are asked."""

    size: int = Field(200, ge=1)
    """The most samples in each test set."""
    every: int = Field(5, ge=1)
    """Episodes between evaluations. The last episode is always evaluated."""
    interim_size: int | None = Field(None, ge=1)
    """A smaller cap for the evaluations between the first and the last."""
    frontier: bool = True
    """Also measure how near the first and the last version come to abstaining, for the frontier."""
    pool: Literal["test", "validation"] = "test"
    """`validation` uses other held-out sets and another stream: choose settings there."""
    kl_size: int = Field(16, ge=0)
    """The held-out queries on which each version's KL from the first is measured; 0 for none."""
    min_ukr: float = Field(0.0, ge=0, le=100)
    """Refuse a model with a lower accuracy on the upstream test set, since it has not learned that data."""

    @property
    def least_size(self) -> int:
        """The cap on a test set in the evaluations between the first and the last."""
        return min(self.size, self.interim_size or self.size)


class PretrainConfig(Section):
    """The `pretrain` section: how `evolvesim pretrain` trains, and how a bare encoder gets its head."""

    base: str | None = None
    """A model that has yet to learn the upstream data, so that only `pretrain` takes it as `model.name`."""
    head_only: bool = False
    """A bare encoder stays as it is, and its head is fitted in a second, without the keys below."""
    lr: float = Field(5e-5, gt=0)
    """The learning rate. `evolvesim pretrain` takes the optimiser's other settings from `update`."""
    head_lr: float | None = Field(None, gt=0)
    """The learning rate of a classifier's last layer; null for `pretrain.lr`."""
    schedule: Literal["constant", "cosine"] | None = None
    """The learning rate's schedule; null for `update.schedule`, or for a bare encoder `constant`."""
    epochs: int = Field(30, ge=1)
    """Passes over the upstream data. A bare encoder makes more, if that is needed for 150 steps."""
    batch_size: int = Field(64, ge=1)
    """Examples in a step, over all ranks."""
    max_steps: int | None = Field(None, ge=1)
    """`evolvesim pretrain` stops after this many steps."""
    checkpoint_every: int = Field(500, ge=1)
    """Steps between checkpoints."""

    def over(self, update: UpdateConfig) -> UpdateConfig:
        """Return `update` with this section's settings in place of its own."""
        settings = self.model_dump(include={"lr", "head_lr", "epochs", "batch_size"})
        return update.model_copy(update=settings | {"schedule": self.schedule or update.schedule})


class CompareConfig(Section):
    """The `compare` section, which `evolvesim compare` reads."""

    strategies: list[str] = []
    """The rows, unless `--strategies` gives them. `STRATEGY@TAG` makes another row of one strategy."""
    seeds: int = Field(3, ge=1, le=1000)
    """Runs of each row, at most 1,000, unless `--seeds` is given. They count up from `seed`."""
    minutes: float | None = Field(None, gt=0, le=100_000)
    """The time to spend, on the rows and then on their settings and more seeds; null to run each row once."""
    baseline: str | None = None
    """The row that the others are paired with; null for `er`, or else the first."""
    settings: dict[str, dict[str, Any]] = {}
    """For a row, or for every row with one `@TAG`: its own keys, of those that rows may differ in."""
    at_once: int | None = Field(None, ge=1)
    """The most runs side by side, each with its own copies of the model; null for all that have cores."""
    keep_models: bool | Literal["first"] = "first"
    """Whose final model is saved: each row's `first` seed's, every run's (`true`), or none (`false`)."""
    budget: float = Field(3.0, ge=0)
    """The most points of old skills that a strategy may lose, and still be advised. `run` reads it too."""
    ship: bool = True
    """On a log, run the recommended strategy over all of it at the end, for the model to ship."""


class SweepConfig(Section):
    """The `sweep` section, which `evolvesim sweep` reads."""

    trials: int | None = Field(None, ge=1, le=MOST_TRIALS)
    """How many trials, at most 1,000, unless `--trials` is given; null for 12, or for a whole grid."""
    seeds: int = Field(1, ge=1, le=100)
    """The seeds whose mean is a trial's result, at most 100. Its first seed decides on stopping it early."""
    search: Literal["optuna", "random", "grid"] = "optuna"
    """How values are chosen. `optuna` is its TPE sampler."""
    grid_points: int = Field(3, ge=2, le=1000)
    """The values that a grid takes from a range; at most 1,000."""
    objective: Literal["budget", "weighted", "pareto"] = "budget"
    """What wins: the most learning within the `budget`, a `weighted` sum, or a whole `pareto` front."""
    budget: float = Field(3.0, ge=0)
    """The most points of old skills that a trial may lose, or the most percent that perplexity may rise."""
    min_gain: float = Field(2.0, ge=0)
    """The least rise of the score that counts as learning."""
    weights: dict[str, float] = {}
    """Metrics' weights in the `weighted` objective. Those of learning and forgetting start at 1 or −1."""
    asha: bool = True
    """Stop the less promising trials early. The `pareto` objective never does."""
    grace: float = Field(25.0, gt=0, le=100)
    """The percentage of the stream's non-upstream queries that a trial serves before it can be stopped."""
    checkpoint_minutes: float = Field(10.0, ge=0)
    """The minutes of work after which a trial saves its state, each time."""
    test: bool = True
    """Run the best config on the test sets, at the end."""
    mlflow: dict[str, Any] | None = None
    """Arguments of Tune's `MLflowLoggerCallback`; null for none."""
    wandb: dict[str, Any] | None = None
    """Arguments of Tune's `WandbLoggerCallback`; null for none."""


class FisherConfig(Section):
    """The `fisher` section, which `evolvesim fisher` reads."""

    quantile: float = Field(0.999, gt=0, lt=1)
    """The report counts the weights whose Fisher is above this quantile of all of them."""
    threshold: float | None = Field(None, gt=0)
    """If this is set, the report counts the weights whose Fisher is above it, and not above `quantile`."""


class ServeConfig(Section):
    """The `serve` section, which `evolvesim serve` reads."""

    wait_seconds: float = Field(10.0, ge=0)
    """An episode ends this long after its first feedback, if `stream.size` queries have not ended it."""
    max_body_bytes: int = Field(262_144, ge=1)
    """A larger request is refused with status 413."""
    max_queue: int = Field(256, ge=1)
    """The most requests that wait or are being answered. Another is refused with status 429."""
    replicas: int = Field(1, ge=1, le=256)
    """How many processes answer, each with a copy of the model; at most 256. More than one need Ray."""
    keep_versions: int = Field(48, ge=2, le=500)
    """How many versions stay on disk beside the first, within half of its room; at most 500."""
    new_labels: Literal["approve", "accept"] = "approve"
    """Whether a classifier's new label waits for the admin key to `approve` it, or any client can add one."""
    user_text: Literal["approve", "accept"] = "approve"
    """Whether free text from a request that names its `user` waits for the admin to `approve` it."""
    user_share: float = Field(0.25, gt=0, le=1)
    """The share of an update that one named `user` may have, beyond 8 pieces of feedback. More is held."""
    log_megabytes: float = Field(1024.0, gt=0)
    """The size beyond which the log's oldest part is deleted. Its last 1/32 can still get feedback."""


class FixedKeys(Section):
    """The keys that every config has."""

    task: str = "qa"
    """`qa`, `classify`, `generate`, `facts`, `dialogue` or `my_file.py:MyTask`. `--log` can infer it."""
    scorer: str | None = None
    """The rule for answers: built in, or a class or function as `my_file.py:NAME`; null for the task's."""
    metrics: Annotated[list[str], BeforeValidator(as_list)] = []
    """Metrics to add to the task's own: built-in keys, or `my_file.py:MyMetric`."""
    seed: int = 0
    """Fixes the stream and the training."""
    strategy: str = "er"
    """Parts joined by `+`: built-in names, `my_file.py:MyStrategy`, or import paths."""
    trigger: str = "every"
    """When to update: `every`, `errors`, `error_rate`, `drift` or your own class. With `+`, any of them."""
    params: dict[str, dict[str, Any]] = {}
    """Each part's or trigger's options, as `params.PART.OPTION`. `evolvesim strategies` lists them."""
    by_strategy: dict[str, dict[str, Any]] = {}
    """For a strategy: its own keys, which win over this file's, and yield to a later file's or typed ones."""
    start_from: Annotated[str, Field(min_length=1), AfterValidator(absolute)] | None = None
    """A finished run, whose final version and strategy this one goes on from; null for `model.name`."""
    model: ModelConfig
    data: DataConfig = DataConfig()
    stream: StreamConfig = StreamConfig()
    feedback: FeedbackConfig = FeedbackConfig()
    update: UpdateConfig = UpdateConfig()
    gate: GateConfig = GateConfig()
    eval: EvalConfig = EvalConfig()
    cluster: ClusterConfig = ClusterConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    requests: RequestsConfig = RequestsConfig()
    pretrain: PretrainConfig = PretrainConfig()
    compare: CompareConfig = CompareConfig()
    sweep: SweepConfig = SweepConfig()
    fisher: FisherConfig = FisherConfig()
    serve: ServeConfig = ServeConfig()


class Config(FixedKeys, extra="allow"):
    """A run's settings. The options of a task, scorer, metric or stream are a section of that one's name."""

    @property
    def plugin_sections(self) -> dict[str, Any]:
        return self.model_extra or {}


def shared_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sections of a config on which runs must agree to be compared."""
    others = ("seed", "strategy", *METHOD_SECTIONS, *MACHINE_SECTIONS, *COMMAND_SECTIONS)
    model = {key: value for key, value in settings["model"].items() if key not in TRAINED_WEIGHTS}
    return {name: value for name, value in settings.items() if name not in others} | {"model": model}
