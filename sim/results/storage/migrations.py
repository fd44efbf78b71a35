"""Reading what earlier releases stored. Each function returns it as this release would have stored it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open

from cluster.folders import SHARDS, Folder
from sim.config.layers import flatten, read_yaml
from sim.config.schema import DEMO_MODEL, CompareConfig
from sim.core.errors import InputError
from sim.core.files import SERVER_STATE, cache_path, private
from sim.data.logs.events import Event, events_in, segments_of
from sim.models.exports import FORMAT_1_POLICY
from sim.results.storage.activity import teaches
from sim.results.storage.directory import CHECKPOINTS, CONFIG_FILE, GROWING
from sim.tasks.base import Task, scorecard_of
from sim.tasks.builtin import TASKS
from strategies import Kernel, Policy
from strategies.feedback import UNSERVED

if TYPE_CHECKING:  # Checking a config imports this module, and should not wait for them.
    import pandas as pd
    from torch import Tensor

    from cluster.training.snapshot import Snapshot

FORMAT = 4
ADDED_IN_FORMAT_2 = ("nfr",)
RAISED_IN_FORMAT_3 = {"serve.keep_versions": (5, 48), "gate.retries": (2, 8)}
"""The old and the new value of the defaults with which a server lost versions and feedback."""
CHANGED_IN_FORMAT_3 = (*RAISED_IN_FORMAT_3, "similarity.threshold")
"""The keys that had another default in format 2. A command that goes on keeps their saved values."""
FORMAT_1_DEMO = "demo-a82a25a8e7655dd4"
"""The revision under which format 1 knew the demo's model."""


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file of results, in this format or an earlier one."""
    try:
        content = json.loads(path.read_text())
        found = content["format"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error!r}.") from error
    check_format(found, str(path))
    return content


def check_format(found: Any, name: str) -> None:
    """Refuse what a later release stored."""
    if found not in range(1, FORMAT + 1):
        raise InputError(f"{name} has format {found}, and this evolvesim reads up to {FORMAT}. Upgrade it.")


def current_summary(saved: dict[str, Any]) -> dict[str, Any]:
    """Give the summary of a run or a sweep of format 1 its metrics' definitions."""
    if saved["format"] > 1:
        return saved
    task = TASKS[saved.get("task", "qa")]
    metrics = [metric for metric in task.metrics if metric.name not in ADDED_IN_FORMAT_2]
    added = {"scorecard": scorecard_of(metrics, task.stream).model_dump(mode="json")}
    return saved | added | {key: _fingerprints(saved[key]) for key in saved.keys() & {"fingerprints"}}


def current_run(saved: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Give the summary of a run what formats 1 to 3 left for their readers to work out."""
    saved = current_summary(saved)
    card, parts, sizes = saved["scorecard"], saved.get("parts"), saved.get("test_sizes", {})
    return {
        "learns": parts != ["frozen"],
        "updates_once": "updates_once" not in saved and (parts == ["offline"] or _updated_at_end(directory)),
        "task_lineage": ["classify"] if card.get("has_labels") else [saved.get("task", "qa")],
        "counts": {metric["key"]: sizes.get(metric["test_set"], 0) for metric in card["metrics"]},
    } | saved


def _updated_at_end(directory: Path) -> bool:
    """Tell whether a run had several episodes, and its only update came after the last."""
    with suppress(OSError, ValueError, KeyError, TypeError, InputError):  # `Run` reports a damaged file.
        episodes = read_yaml(directory / CONFIG_FILE, "config")["stream"]["episodes"]
        rows = (directory / "updates.jsonl").read_text().splitlines()
        return episodes > 1 and [json.loads(row)["episode"] for row in rows] == [episodes]
    return False


def current_comparison(saved: dict[str, Any]) -> dict[str, Any]:
    """Give the index of a comparison of format 1 the default budget."""
    return {"budget": CompareConfig().budget} | saved


def current_updates(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Name the kind of question that the gate asked in format 1, which had only one."""
    if "gate_accuracy" in rows and "gate_kind" not in rows:
        return rows.assign(gate_kind="answerable")
    return rows


def current_sweep(saved: dict[str, Any]) -> dict[str, Any]:
    """Convert a sweep's state of format 1."""
    if saved["format"] == 1:
        for trial in saved.get("trials", ()):
            for report in trial["reports"]:
                report["means"] = {"efr_mean": report.get("efr_mean")} if "efr" in report["metrics"] else {}
            if (
                trial["status"] in ("completed", "stopped")
                and trial["reports"]
                and _diverged(trial["reports"][-1])
            ):
                trial |= {"status": "failed", "error": "Training diverged: its metrics are not finite."}
    return current_summary(saved) | {"format": FORMAT}


def current_held_out(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Give the turns of a dialogue run of format 1 the columns that every task's rows have."""
    if "question" in rows or "history" not in rows:
        return rows
    turns = rows.dropna(subset="reply")
    return rows.assign(
        question=turns["history"].map(lambda said: "".join(said[-1:])),
        context=(turns["persona"] + turns["history"]).map(" / ".join),
        answers=turns["reply"].map(lambda reply: [reply]),
    )


def read_snapshot(file: Path) -> "Snapshot":
    """Read the version that is stored as `file`, or as an earlier format had it. Its tree has a `head`."""
    from cluster.training.snapshot import DamagedError, Snapshot

    if not file.exists():  # Up to format 3, a server and `pretrain` kept a folder for each version.
        snapshot = _read_state_folder(file.with_suffix(""))
    else:
        try:
            snapshot = Snapshot.read(file)
        except DamagedError:
            snapshot = _read_checkpoint(file)
    snapshot.tree.setdefault("head", {"format": FORMAT})
    return snapshot


def move_trial_checkpoint(directory: Path) -> None:
    """Move the checkpoint of a sweep's trial of formats 1 to 3 to where any run keeps it."""
    from cluster.training.snapshot import DamagedError, read_tensors

    file, folder = directory / "checkpoint.safetensors", directory / CHECKPOINTS
    if not file.exists():
        return
    folder.mkdir(exist_ok=True)
    for shards in directory.glob(f"checkpoint-*{SHARDS}"):
        shards.rename(folder / shards.name.replace("checkpoint", "episode"))
    episode = 0
    with suppress(DamagedError):  # The store reports that, once it reads the file.
        episode = _checkpoint_head(read_tensors(file))["progress"]["episode"]
    file.rename(folder / f"episode-{episode:06}.safetensors")


def faults_of_checkpoint(fingerprints: Mapping[str, Any], episode: int) -> list[str]:
    """Return a warning if a checkpoint with these fingerprints is of format 1."""
    if "judging" in fingerprints:
        return []
    return [
        f"evolvesim 0.1.0 ran the first {episode} episodes, with the faults that CHANGELOG.md lists. "
        "Start anew for figures that are free of them."
    ]


def _read_state_folder(folder: Path) -> "Snapshot":
    from cluster.training.snapshot import Snapshot, read_tensors

    tree = json.loads((folder / "state.json").read_text())["state"]
    return Snapshot(tree, read_tensors(folder / "state.safetensors"), Folder(folder))


def _read_checkpoint(file: Path) -> "Snapshot":
    """Read a checkpoint of formats 1 to 3, which is in the folder `checkpoints` of its run."""
    from cluster.training.snapshot import Snapshot, read_tensors

    tensors = read_tensors(file)
    head = _checkpoint_head(tensors)
    progress = head["progress"]
    if head["format"] == 1:  # It has copies of the run's tables, in place of their sizes.
        tables = {
            name: tensors[f"results/{name}"].numpy().tobytes()
            for name in GROWING
            if f"results/{name}" in tensors
        }
        progress = _progress_of_format_1(progress, tables, directory=file.parents[1])
    deployment = progress["deployment"]
    progress["deployment"] = current_deployment(deployment, head["format"])
    progress["cached_answers"] = deployment["known"]
    trainer = {
        name.removeprefix("trainer/"): tensor
        for name, tensor in tensors.items()
        if name.startswith("trainer/")
    }
    tree = head["state"] | {"head": {"format": head["format"], "progress": progress}}
    return Snapshot(tree, trainer, Folder(file.with_suffix(SHARDS)))


def _checkpoint_head(tensors: Mapping[str, "Tensor"]) -> dict[str, Any]:
    from cluster.training.snapshot import DamagedError

    if "checkpoint.json" not in tensors:
        raise DamagedError("is damaged")
    return json.loads(tensors["checkpoint.json"].numpy().tobytes())


def _progress_of_format_1(
    saved: dict[str, Any], tables: Mapping[str, bytes], directory: Path
) -> dict[str, Any]:
    """Convert a checkpoint's progress, and put back any table in `directory` that has lost its rows."""
    for name, content in tables.items():
        if not private(directory / name).read_bytes().startswith(content):
            (directory / name).write_bytes(content)
    served = tables["queries.jsonl"].count(b"\n")
    return {
        "episode": saved["episode"],
        "fingerprints": _fingerprints(saved["fingerprints"]),
        "baseline": {},
        "deployment": saved["server"] | {"known": {}, "episode": saved["episode"], "served": served},
        "totals": saved["tally"],
        "sizes": {name: len(content) for name, content in tables.items()},
    }


def current_deployment(saved: dict[str, Any], found: int) -> dict[str, Any]:
    """Convert a deployment's state of formats 1 to 3. Its waiting feedback had no reply, only an example."""
    backlog = saved["backlog"] if found == 3 else _queues(saved["backlog"])

    def pending(entry: dict[str, Any]) -> dict[str, Any]:
        example = entry["example"]
        feedback = {
            "id": UNSERVED if entry.get("id") is None else entry["id"],
            "answers": example["answers"],
            "scorer": example.get("scorer"),
            "query": {name: example.get(name, "") for name in ("question", "context", "chat", "uncut")},
            "verdict": not entry["is_error"],
        }
        return {"feedback": feedback, "example": example, "refusals": entry["refusals"]}

    queues = {name: list(map(pending, backlog.get(name, ()))) for name in ("training", "waiting")}
    decided = backlog["decided"]["number"] if backlog["decided"] else None
    return saved | {"backlog": backlog | queues | {"decided": decided}}


def _queues(backlog: dict[str, Any]) -> dict[str, Any]:
    """Return a backlog of format 1 or 2 as format 3 had it. The ids of its feedback are unknown."""

    def pending(group: dict[str, Any], refusals: int) -> list[dict[str, Any]]:
        return [
            {"example": row, "is_error": name == "errors", "refusals": refusals}
            for name in ("errors", "successes")
            for row in group[name]
        ]

    # The feedback of refused updates, the oldest first, and then that of the one which was decided on.
    decided, unreleased = backlog.get("decided"), backlog.get("unreleased") or []
    if decided and not unreleased:
        unreleased = [decided]
    refused = len(unreleased) - 1 if decided else len(unreleased)
    earlier = [row for place, group in enumerate(unreleased) for row in pending(group, refused - place)]
    fresh = pending(backlog, refusals=0)
    queues = {"training": earlier, "waiting": fresh} if decided else {"waiting": [*earlier, *fresh]}
    return queues | {"decided": decided, "journal": backlog.get("journal", [])}


def current_server(saved: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Convert the state of the server in `directory`, of format 2 or 3."""
    if saved["format"] > 3:
        return saved
    deployment = current_deployment(saved["deployment"], saved["format"])
    if saved["format"] == 2:
        _find_ids(deployment, directory)
    return saved | {"deployment": deployment}


def cached_model_of_server(directory: Path, task: Task) -> Path | None:
    """Return where the cache has the f_0 of a server of format 2, or None if `task` is open on that."""
    revision = read_versioned(directory / SERVER_STATE)["fingerprints"]["model"]
    if revision == task.revision:
        return None
    if not task.base_recipe:
        raise InputError(f"Cannot resume {directory}: the model has changed.")
    trained = cache_path(revision)
    if not trained.is_dir():
        raise InputError(
            f"Cannot resume {directory}: the model or the data that its first version was made from has "
            f"changed, and that version is no longer in {trained}."
        )
    return trained


def changed_data_of_server(directory: Path, calibration_fingerprint: str) -> list[str]:
    """Return a warning if a server of format 2 began with another calibration pool than this."""
    if read_versioned(directory / SERVER_STATE)["fingerprints"]["data"] == calibration_fingerprint:
        return []
    return [
        "The data has changed since this server began, and its folder did not keep the gate's questions. "
        "They are drawn again, so the model may have been trained on some. "
        "From now on, the folder keeps them."
    ]


def _find_ids(deployment: dict[str, Any], directory: Path) -> None:
    """Give waiting feedback the ids of its replies, which the end of the server's log tells."""
    events = [event for file in segments_of(directory)[-2:] for event in events_in(file)]
    judged = {
        event["id"]
        for event in events
        if event["event"] == "feedback" and event["episode"] <= deployment["episode"] and teaches(event)
    }
    ids: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for event in events:
        if event["event"] == "query" and event["id"] in judged:
            ids[_query_texts(event)].append(event["id"])
    backlog = deployment["backlog"]
    for entry in reversed([*backlog["training"], *backlog["waiting"]]):
        if candidates := ids[_query_texts(entry["example"])]:
            entry["feedback"]["id"] = candidates.pop()


def current_events(events: Iterable[Event]) -> Iterator[Event]:
    """Give each release of format 2 the ids that it `learned`: all since the last one, up to its update."""
    waiting: set[int] = set()
    training: set[int] = set()
    for event in events:
        added = {}
        if event["event"] == "feedback":
            training.discard(event["id"])
            if teaches(event):
                waiting.add(event["id"])
        elif event["event"] == "update":
            training, waiting = training | waiting, set()
        elif event["event"] == "release":
            added, training = {"learned": sorted(training)}, set()
        yield added | event


def current_serve_settings(found: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the changes that give a server today's defaults, where a config of format `found` has older."""
    saved = flatten(settings)
    return {key: new for key, (old, new) in RAISED_IN_FORMAT_3.items() if found < 3 and saved.get(key) == old}


def earlier_defaults(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that keep a saved config's pools, stream and defaults as they were.

    Args:
        saved: The config, flattened. It is empty if there is none.
    """
    kept = {key: saved[key] for key in CHANGED_IN_FORMAT_3 if key in saved}
    task = TASKS.get(saved.get("task", ""))
    if saved and not (task and "data.split_by" in task.ignored_keys):
        kept["data.split_by"] = saved.get("data.split_by", "context")
    if saved.get("stream.log"):
        kept["stream.part"] = saved.get("stream.part", "all")
        inferred = (
            *("strategy", "scorer", "stream.size", "update.epochs", "update.until_fixed"),
            "model.max_answer_tokens",
        )
        kept |= {key: saved[key] for key in inferred if key in saved}
        kept["pretrain.head_only"] = saved.get("pretrain.head_only", False)
    return kept


def read_format_1_policy(folder: Path) -> Policy | None:
    """Return the responder of a model of format 1, if `folder` holds one."""
    if not (folder / FORMAT_1_POLICY).exists():
        return None
    with safe_open(folder / FORMAT_1_POLICY, "pt") as file:
        saved = json.loads(file.metadata()["policy"]) | {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    del saved["format"]
    return Policy(Kernel(saved.pop("mean"), saved.pop("spread"), tuple(saved.pop("widths"))), **saved)


def is_earlier_demo(revision: str, name: str) -> bool:
    """Tell whether a Fisher's `revision` is what format 1 called the model of this name."""
    return revision == FORMAT_1_DEMO and name == DEMO_MODEL


def misses_first_matrices(fisher: Path) -> bool:
    """Tell whether a Fisher is zero on LoRA's first matrices, as those of evolvesim 0.1.0 are."""
    with safe_open(fisher, "numpy") as file:
        first = [name for name in file.keys() if "lora_A" in name]  # noqa: SIM118
        return bool(first) and not any(file.get_tensor(name).any() for name in first)


def _query_texts(fields: dict[str, Any]) -> tuple[str, ...]:
    return tuple(fields.get(name, "") for name in ("question", "context", "chat"))


def _diverged(report: dict[str, Any]) -> bool:
    """Tell whether a trial ended without a number for one of f_0's metrics."""
    values = [report["metrics"].get(key) for key, initial in report["initial"].items() if initial is not None]
    return any(value is None or not math.isfinite(value) for value in values)


def _fingerprints(saved: dict[str, Any]) -> dict[str, Any]:
    """Drop the hash of the demo's model. It was that of a source file, and the config says all the rest."""
    return {key: value for key, value in saved.items() if not (key == "model" and value.startswith("demo-"))}
