"""A deployment's own log of events, read as rows of a log or as the episodes that it served."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sim.core.errors import InputError
from sim.core.files import SERVER_LOG
from sim.core.samples import Reply, Sample, Unfinished
from sim.data.rows import Rows
from strategies import Answer, Feedback, Query
from strategies.feedback import interpret
from strategies.sampling import Sampling

Event = dict[str, Any]
OPENING = b'{"event": "'
"""The bytes with which each of its lines begins."""


@dataclass(frozen=True)
class ServedLog:
    """What a server met, by its episodes. Those count from 1, and ids from 0, at the oldest that is kept."""

    episodes: Sequence[Sequence[Sample]]
    feedback: Mapping[int, Sequence[Feedback]]
    """The feedback that came during each episode."""
    restores: Mapping[int, int]
    """For each episode that ended with a restore, the one after which that version had gone live."""
    is_whole: bool
    """Whether it still has the server's first episode."""
    has_other_settings: bool = False
    """Whether the server's learning settings changed during it."""
    pauses: Mapping[int, bool] = field(default_factory=dict)
    """For each episode in which learning was paused or went on, whether it was paused at its end."""


def segments_of(server: Path) -> list[Path]:
    """Return the files of a server's log, the oldest first. Each is named after its first episode."""
    return sorted((server / SERVER_LOG).glob("[0-9]*.jsonl"))


def is_event_log(file: Path) -> bool:
    """Tell whether a deployment wrote this file."""
    with suppress(OSError, InputError), file.open("rb") as opened:
        if opened.read(len(OPENING)) == OPENING:
            return "episode" in next(events_in(file), ())
    return False


def events_in(file: Path) -> Iterator[Event]:
    """Yield a file's events. What follows the last line break is one that was never acknowledged."""
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.endswith(b"\n"):
                    yield json.loads(line)
            except ValueError as error:
                raise InputError(f"{file}, line {number}: the event is damaged.") from error


def query_fields(reply: Reply) -> dict[str, Any]:
    """Return the fields of the `query` event that records a reply."""
    query, answer = reply.query, reply.answer
    texts = {name: text for name, text in query.asked.items() if text or name in ("question", "context")}
    fields = {"id": reply.id, "version": reply.version, **texts, "reply": str(answer.text)}
    if isinstance(answer.text, Unfinished):
        fields["cut"] = True
    if answer.tokens:
        fields["logprob"] = round(sum(token.logprob for token in answer.tokens), 6)
    if query.sampling and query.sampling.temperature:
        fields["sampling"] = {
            name: getattr(query.sampling, name) for name in ("temperature", "top_p", "seed")
        }
    return fields | {name: value for name in ("user", "alias") if (value := getattr(reply, name))}


def further_feedback(feedback: Feedback) -> dict[str, Any]:
    """Return the fields that a `feedback` event has only if its sender gave them."""
    return {
        name: value
        for name in ("rejected", "score", "comment")
        if (value := getattr(feedback, name)) is not None
    }


def reply_of(event: Event) -> Reply:
    """Return the reply that a `query` event records."""
    query = Query(event["question"], event["context"], event.get("chat", ""), event.get("uncut", ""))
    text = Unfinished(event["reply"]) if event.get("cut") else event["reply"]
    return Reply(
        event["id"], query, Answer(text), event["version"], user=event.get("user"), alias=event.get("alias")
    )


def feedback_of(event: Event) -> Feedback:
    """Return the feedback that a `feedback` or a `held` event records."""
    answers = event["answers"]
    return Feedback(
        event["id"],
        answers=None if answers is None else tuple(answers),
        correct=event.get("correct", True) if answers is None else None,
        time=event.get("time"),
        rejected=event.get("rejected"),
        score=event.get("score"),
        comment=event.get("comment"),
    )


def event_rows(file: Path, kind: str) -> Rows:
    """Yield the `query` or the `feedback` events of a file, as the rows of a log or of later feedback."""
    for number, event in enumerate(events_in(file), 1):
        if event["event"] != kind or event.get("erased"):
            continue
        if kind == "query" and event.get("chat"):
            cells = json.loads(event["chat"]) | {"reply": event["reply"]}
        elif kind == "query":
            cells = {key: event[key] for key in ("question", "context", "reply")}
        elif event["answers"] is not None:
            cells = {"answers": event["answers"]}
        elif event["correct"] and event.get("cut"):
            continue  # A reply that was cut off is no right answer.
        else:
            cells = {"correct": event["correct"]}
        cells |= {name: event[name] for name in ("rejected", "comment") if name in event}
        yield f"line {number}", {"id": str(event["id"]), "time": event.get("time"), **cells}


def count_episodes(server: Path) -> int:
    """Return how many episodes a server's log has, with the one that is under way."""
    files = segments_of(server)
    for file in reversed(files):
        if last := max((event["episode"] for event in events_in(file)), default=0):
            return last - int(files[0].stem) + 1
    raise InputError(f"{server} holds no log of a server that has answered a query.")


def read_served(server: Path, count: int) -> ServedLog:
    """Read the first `count` episodes of a server's log. A sample has its newest right answer."""
    files = segments_of(server)
    skipped = int(files[0].stem) - 1
    places: dict[int, tuple[int, int, str]] = {}
    samples: list[Sample] = []
    has_other_settings = False
    feedback, restores, pauses = defaultdict(list), {}, {}
    for event in (event for file in files for event in events_in(file)):
        if (episode := event["episode"] - skipped) > count:
            break
        if event["event"] == "query":
            served = reply_of(event)
            places[event["id"]] = len(samples), episode, served.answer.text
            sampling = Sampling(**event["sampling"]) if "sampling" in event else None
            samples.append(
                Sample(
                    **served.query.asked,
                    id=str(event["id"]),
                    judged=False,
                    time=event["time"],
                    sampling=sampling,
                )
            )
        elif event["event"] == "feedback" and event["id"] in places:
            place, _, reply = places[event["id"]]
            said = replace(feedback_of(event), id=place, is_cut=isinstance(reply, Unfinished))
            feedback[episode].append(replace(said, about=reply))
            samples[place] = samples[place].with_feedback(interpret(replace(said, reply=reply or None)))
        elif event["event"] == "restore":
            restores[episode] = max(event["released_in"] - skipped, 0)
        elif event["event"] == "pause":
            pauses[episode] = event["paused"]
        elif event["event"] == "settings":
            has_other_settings = True
    episodes: list[list[Sample]] = [[] for _ in range(count)]
    for place, episode, _ in places.values():
        episodes[episode - 1].append(samples[place])
    return ServedLog(episodes, dict(feedback), restores, not skipped, has_other_settings, pauses)
