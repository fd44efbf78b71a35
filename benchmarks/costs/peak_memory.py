"""Each process's peak memory in whole runs, beside the estimate.

    python -m benchmarks.costs.peak_memory FOLDER

It needs 24 GiB of memory and 70 GB of disk. Finished cases are not run again.
"""

import argparse
import json
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from random import Random
from shutil import rmtree

import pandas as pd
import psutil

from benchmarks.gpu.large_model import ANSWER, PROMPT, write_llama
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.results.run import Run
from sim.runtime.observer import Silent
from sim.tasks.qa import generated
from sim.workflows.simulate import run_simulation
from tests.support.assets import assets_of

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
    params.er.replay_size=4 cluster.pass_tokens=512 cluster.serve_tokens=1024"""
PROCESSES = {"rank": "ray::RayRank", "server": "ray::Server"}


def write_data(file):
    rng, words = Random(0), generated.vocabulary()
    texts = [" ".join(rng.choices(words, k=PROMPT)) for _ in range(60)]
    pd.DataFrame({"input": texts, "answer": " ".join(["tea"] * (ANSWER - 2))}).to_csv(file, index=False)


def watch(peaks, stop, out):
    """Keep each kind of process's highest resident size in GiB, which counts the files that it has mapped."""
    while not (stop.wait(0.5) or any(out.glob("model*"))):  # The export maps files that need not fit.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError, TypeError):
                title = " ".join(process.cmdline())
                if role := next((role for role, sign in PROCESSES.items() if title.startswith(sign)), None):
                    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    peaks[role] = max(peaks.get(role, 0), int(found[1]) / 2**20)


def config_of(folder, size, settings):
    if not (folder / size / "model.safetensors.index.json").exists():
        write_llama(size, folder / size)
    files = [f"model.name={folder / size}", f"data.upstream={folder / 'data.csv'}"]
    return load_config("demo", [*f"{SETTINGS} {settings}".split(), *files])


def measure(config, out):
    """The peaks of a whole run up to its export, which must succeed too."""
    peaks, stop = {}, threading.Event()
    threading.Thread(target=watch, args=(peaks, stop, out), daemon=True).start()
    try:
        summary = Run(run_simulation(config, out, Silent(), time.time())).summary
    finally:
        stop.set()
        rmtree(out, ignore_errors=True)
    assert summary["updates"]["steps"]
    return {"peak": peaks, "seconds": summary["seconds"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--sizes", nargs="+", help="only these, such as 30M")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    write_data(given.folder / "data.csv")
    print("| Run | Weights | A rank | The server |\n|---|---:|---:|---:|")
    for number, (kind, (settings, sizes)) in enumerate(KINDS.items()):
        for size in (size for size in sizes if size in (given.sizes or sizes)):
            config, file = (
                config_of(given.folder, size, settings),
                given.folder / f"case-{number}-{size}.json",
            )
            if not file.exists():
                file.write_text(json.dumps(measure(config, given.folder / "run")))
            peaks = json.loads(file.read_text())["peak"]
            estimate = vars(assets_of(config).estimate(ResolvedConfig(config), "cpu"))
            cells = (f"{peaks[role]:.1f} ({estimate[role] / 2**30:.1f})" for role in PROCESSES)
            print(f"| {kind} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
