"""How many corrections of facts hold under the settings that `run --log` and `serve` start from.

python -m benchmarks.deciding.corrections DATA OUT [KEY=VALUE ...]

SmolLM2-135M meets a log of 40 of QAEdit's questions, each with its correction. The settings change the run's.
"""

import gzip
import json
import sys
from pathlib import Path

import pandas as pd

import sim
from sim.config.layers import read_overrides

MODEL, ROWS = "HuggingFaceTB/SmolLM2-135M-Instruct", 40

if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:3])
    facts = pd.DataFrame(json.loads(gzip.decompress((data / "qaedit/QAEdit_inter_1k.json.gz").read_bytes())))
    out.mkdir(parents=True)
    log = pd.DataFrame({"question": facts["prompt"], "correction": facts["target"].str.rstrip(" *")})
    log[:ROWS].to_csv(out / "log.csv", index=False)
    settings = {"model.name": MODEL, "cluster.local": True} | read_overrides(sys.argv[3:])
    run = sim.simulate(None, settings, log=out / "log.csv", out=out / "run")
    errors = run.queries[run.queries["correct"].eq(False)]
    holding = sum(map(sim.score, sim.Model(run).answers(errors["question"]), errors["answers"]))
    print(f"Fixed by their own update: {run.facts.mean['efr']:.0f}%.")
    print(f"Right at the end: {holding:.0f} of {len(errors)}.")
    print(f"Steps: {run.facts.updates.steps}, in {run.facts.seconds.update:.0f} s.")
