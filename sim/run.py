"""`evolvesim run`, for a checkout and for `ray job submit`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # In place of this file's own folder, whose modules would hide libraries of the same name.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from sim.commands.main import main

    sys.exit(main(["run", *sys.argv[1:]]))
