"""Each process's peak memory in whole runs, beside the estimate: python -m benchmarks.peak_memory FOLDER

FOLDER gets random models, of 17 GB in all, and the runs. Finished cases are not run again.
"""

import argparse
import json
import re
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from random import Random
from shutil import rmtree

import pandas as pd
import psutil

import sim
from benchmarks.large_model import ANSWER, PROMPT, write_llama
from sim.tasks.qa import generated

LORA = "model.precision=bf16 model.lora.rank=8"
KINDS = {
    "`er`": ("", ("30M", "300M")),
    "`er`, stage 3, two ranks": ("cluster.workers=2 cluster.zero_stage=3", ("30M", "300M")),
    "`ewc`, bf16, checkpointing": (
        "strategy=ewc params.ewc.fisher_size=2 model.precision=bf16 cluster.activation_checkpointing=true",
        ("30M", "300M"),
    ),
    "`guarded`, bf16": (
        "strategy=guarded model.precision=bf16 params.guarded.calibration_size=4",
        ("30M", "300M"),
    ),
    "`er`, bf16, LoRA, stage 3, two ranks": (f"{LORA} cluster.workers=2 cluster.zero_stage=3", ("700M",)),
    "`er`, bf16, LoRA, checkpointing": (f"{LORA} cluster.activation_checkpointing=true", ("700M", "7B")),
}
SETTINGS = f"""task=generate model.max_input_tokens={PROMPT} model.max_answer_tokens={ANSWER} strategy=er
    stream.episodes=2 stream.size=4 eval.size=4 eval.frontier=false update.epochs=1 update.batch_size=4
    params.er.replay_size=4 cluster.pass_tokens=512 cluster.serve_tokens=1024 compare.keep_models=false"""
PROCESSES = {"rank": "ray::RayRank", "server": "ray::Server"}


def write_data(file):
    rng, words = Random(0), generated.vocabulary()
    texts = [" ".join(rng.choices(words, k=PROMPT)) for _ in range(60)]
    pd.DataFrame({"input": texts, "answer": " ".join(["tea"] * (ANSWER - 2))}).to_csv(file, index=False)


def watch(peaks, stop):
    """Keep each kind of process's highest resident size in GiB, which counts the files that it has mapped."""
    while not stop.wait(0.5):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError, TypeError):
                title = " ".join(process.cmdline())
                if role := next((role for role, sign in PROCESSES.items() if title.startswith(sign)), None):
                    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    peaks[role] = max(peaks.get(role, 0), int(found[1]) / 2**20)


def measure(folder, size, settings):
    if not (folder / size / "model.safetensors.index.json").exists():
        write_llama(size, folder / size)
    rmtree(folder / "run", ignore_errors=True)
    given = [
        *f"{SETTINGS} {settings}".split(),
        f"model.name={folder / size}",
        f"data.upstream={folder / 'data.csv'}",
    ]
    strategy = [each for each in given if each.startswith("strategy=")][-1].partition("=")[2]
    peaks, stop = {}, threading.Event()
    threading.Thread(target=watch, args=(peaks, stop), daemon=True).start()
    try:
        ((run,),) = sim.compare(
            None,
            [each for each in given if not each.startswith("strategy=")],
            strategies=[strategy],
            seeds=1,
            out=folder / "run",
        ).runs.values()
    finally:
        stop.set()
    assert run.completed and run.summary["updates"]["steps"], run.summary.get("error")
    return {"peak": peaks, "estimate": run.summary["estimated_gib"], "seconds": run.summary["seconds"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--sizes", nargs="+", help="only these, such as 30M")
    given = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    given.folder.mkdir(parents=True, exist_ok=True)
    write_data(given.folder / "data.csv")
    print("| Run | Weights | A rank | The server |\n|---|---:|---:|---:|")
    for number, (kind, (settings, sizes)) in enumerate(KINDS.items()):
        for size in (each for each in sizes if each in (given.sizes or sizes)):
            if not (file := given.folder / f"case-{number}-{size}.json").exists():
                file.write_text(json.dumps(measure(given.folder, size, settings)))
            found = json.loads(file.read_text())
            cells = (f"{found['peak'][role]:.1f} ({found['estimate'][role]:.1f})" for role in PROCESSES)
            print(f"| {kind} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
