"""The demo beside a busy program, against the demo alone: python benchmarks/busy.py [key=value ...]

Each run starts with an empty cache, so it trains the demo's model first.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

RUN = Path(__file__).parents[1] / "sim/run.py"


def seconds(settings):
    with TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, RUN, "--out", f"{folder}/run", *settings]
        subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": folder}, check=True, capture_output=True)
        return time.perf_counter() - started


def main(settings):
    alone = seconds(settings)
    print(f"Alone: {alone:.0f} s", flush=True)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = seconds(settings)
        finally:
            busy.kill()
    print(f"Beside one busy core: {beside:.0f} s (×{beside / alone:.2f})")


if __name__ == "__main__":
    main(sys.argv[1:])
