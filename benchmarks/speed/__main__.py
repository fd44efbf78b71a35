"""Print the table of docs/speed.md: python -m benchmarks.speed DATA [PART ...]"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import joblib

from benchmarks.costs.growth import growth
from benchmarks.deciding.real_logs import decision_on_chats
from benchmarks.server import peers
from benchmarks.speed import against_trl, commands, episodes, operators, workloads
from benchmarks.speed.everyday import everyday
from benchmarks.speed.ours import on_actors
from cluster.process.arithmetic import cpu_name

LORA = {"model.lora.rank": 8, "update.lr": 1e-3}
UPDATES = {"errors": 32, "replayed": 32, "epochs": 2, "updates": 4}
TABLE = {
    ("trl", "times as fast as TRL"): ("Chats under `er` against TRL, all weights", 3),
    ("trl-lora", "times as fast as TRL"): ("Chats under `er` against TRL, LoRA", 3),
    ("avalanche", "finetune, times as fast as Avalanche"): ("`finetune` against Avalanche's Naive", 2),
    ("avalanche", "er, times as fast as Avalanche"): ("`er` against Avalanche's Replay", 2),
    ("avalanche", "ewc, times as fast as Avalanche"): ("`ewc` against Avalanche's EWC", 2),
    ("avalanche", "mir, times as fast as Avalanche"): ("`mir` against Avalanche's MIR", 2),
    ("intents", "times as fast as the plain loop"): ("An `intents` episode against a plain loop", 3),
    ("llama.cpp", "1 at a time, times as fast as llama.cpp"): ("SmolLM2 against llama.cpp, 1 client", 1),
    ("llama.cpp", "32 at a time, times as fast as llama.cpp"): ("SmolLM2 against llama.cpp, 32 clients", 2.5),
    ("onnx", "1 at a time, times as fast as ONNX Runtime"): ("MiniLM against ONNX Runtime, 1 client", 1),
    ("onnx", "32 at a time, times as fast as ONNX Runtime"): ("MiniLM against ONNX Runtime, 32 clients", 1.5),
    ("start-up", "local, times a bare import and load"): ("Start to first query, local", -1.3),
    ("start-up", "on Ray, times a bare import and load"): ("Start to first query, on Ray", -2.5),
    ("growth", "memory, times as long for ten times the stream"): ("`memory`, ten times the stream", -11),
    ("deciding", "minutes"): ("Deciding on 2,000 chats, minutes", -10),
    ("deciding", "gigabytes"): ("Deciding on 2,000 chats, GB", -6),
}
"""The title and the aim of each row. A negative aim is an upper limit."""


def parts(data, rounds, scratch):
    """Return a function for each part, which yields its figures by name."""
    intents, t5 = partial(workloads.intents, data), partial(workloads.t5, data)
    chat = partial(workloads.chat, data, scratch)
    plain = partial(episodes.against_plain, rounds=rounds)
    avalanche = partial(episodes.against_avalanche, rounds=rounds)
    on_ray = {
        "intents": (intents, plain),
        "chat": (chat, plain),
        "chat-lora": (partial(chat, **LORA), plain),
        "t5": (t5, partial(plain, with_fast=True)),
        "avalanche": (intents, partial(avalanche, **UPDATES)),
        "limit": (t5, partial(episodes.against_limit, rounds=rounds)),
    }
    episodes_of = partial(operators.profile_episodes, settings={})
    profiles = {name: (on_ray[name][0], episodes_of) for name in ("intents", "chat", "chat-lora", "t5")}
    profiles["fast"] = t5, partial(operators.profile_episodes, settings={"fast": True})
    for strategy in ("finetune", "er", "ewc", "mir"):
        profiles[strategy] = intents, partial(operators.profile_updates, strategy=strategy, **UPDATES)
    return {
        "messages": partial(commands.messages, rounds),
        "start-up": partial(commands.start_up, data, rounds),
        "comparison": partial(commands.comparison, data),
        "everyday": everyday,
        "growth": growth,
        "trl": partial(against_trl.on_cpu, data, has_lora=False),
        "trl-lora": partial(against_trl.on_cpu, data, has_lora=True),
        "llama.cpp": partial(peers.against_llama_cpp, data, scratch),
        "onnx": partial(peers.against_onnx_runtime, data, scratch),
        "routes": partial(peers.routes, data, scratch),
        "deciding": partial(decision_on_chats, data, scratch),
        **{
            name: partial(measure, partial(on_actors, workload, scratch))
            for name, (workload, measure) in on_ray.items()
        },
        **{
            f"profile-{name}": partial(measure, partial(on_actors, workload, scratch, is_local=True))
            for name, (workload, measure) in profiles.items()
        },
    }


def spread(values):
    return f"{min(values):.2f}–{max(values):.2f}" if values[1:] else "one run"


def print_results(results):
    print(f"{cpu_name()}, {joblib.cpu_count()} cores\n")
    if TABLE.keys() & results:
        print("| | Median | Range | Aim | |\n|---|---:|---:|---:|---|")
    for key, (title, aim) in TABLE.items():
        values = results.get(key)
        if values:
            bound = f"≥ {aim}" if aim > 0 else f"≤ {-aim}"
            is_met = median(values) >= aim if aim > 0 else median(values) <= -aim
            verdict = "met" if is_met else "missed"
            print(f"| {title} | {median(values):.2f} | {spread(values)} | {bound} | {verdict} |")
    print()
    for (part, name), values in results.items():
        if (part, name) not in TABLE:
            print(f"{part}: {name}: {median(values):.2f} ({spread(values)})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: str(Path(path).absolute()))
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts('', 0, None))}; default: the table's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, results = parser.parse_args(), defaultdict(list)
    with TemporaryDirectory() as scratch:
        known = parts(arguments.data, arguments.rounds, Path(scratch))
        unknown = set(arguments.parts) - set(known)
        if unknown:
            parser.error(f"there is no part {unknown.pop()}")
        for part in arguments.parts or dict.fromkeys(part for part, _ in TABLE):
            for name, value in known[part]():
                results[part, name].append(value)
                print(f"  {part}: {name}: {value:.2f}", file=sys.stderr, flush=True)
    print_results(results)


if __name__ == "__main__":
    main()
