"""Each built-in range from end to end, on the demo's validation data: python benchmarks/methods/ranges.py"""

import sim
from sim.workflows.sweep.declarations import read_space
from strategies.er import ER

RANGES = {
    "update.lr": "er",
    "params.er.buffer_size": "er",
    "params.ip_reg.lam": "ip_reg",
    "params.ewc.coefficient": "ewc",
    "params.l2.lam": "l2",
    "params.derpp.alpha": "derpp",
    "params.er.replay_size": "er",
    "update.epochs": "finetune",
}
"""Each key, and the space whose strategy it is measured with."""
POINTS = 5


def main() -> None:
    rows = {}
    for key, name in RANGES.items():
        space = read_space(name)
        for value in space.dimensions[key].grid(POINTS):
            rows[f"{space.fixed['strategy']}@{key}={value:g}".replace("e+", "e")] = {key: value}
    settings = {"stream.episodes": 24, "stream.alpha": 0.75, "params.er": ER.Options().model_dump()}
    settings |= {"eval.pool": "validation", "eval.every": 24, "compare": {"settings": rows}}
    table = sim.compare("demo", settings, strategies=list(rows), seeds=1).table
    print(
        table[["strategy", "status", "efr_mean", "ukr", "ekg", "far", "okg"]].round(1).to_string(index=False)
    )


if __name__ == "__main__":
    main()
