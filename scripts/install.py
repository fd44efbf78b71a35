"""Install the checkout into `.venv`, at the versions of `requirements.lock`. `make setup` runs this.

It needs only the standard library of Python 3.9, which macOS ships.
"""

from __future__ import annotations

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

VENV, LOCK = Path(".venv"), Path("requirements.lock")
TOOLS, LOG, PINS = VENV / "tools", VENV / "install.log", VENV / "constraints.txt"
PIP_SETTINGS = {"index-url": "UV_DEFAULT_INDEX", "find-links": "UV_FIND_LINKS"}


def locked(package: str) -> str:
    """Return the lock file's requirement for a package, such as `torch==2.13.0`."""
    return re.findall(rf"^{package}==\S+", LOCK.read_text(), re.MULTILINE)[0]


def constraints() -> str:
    """Return the lock file, less the CUDA libraries if the user named a build of torch, which has its own."""
    lock = LOCK.read_text()
    return re.sub(r"(?m)^(cuda-|nvidia-|triton=).*\n", "", lock) if "UV_TORCH_BACKEND" in os.environ else lock


def sources_of(pip_config: str) -> dict[str, str]:
    """Return the variables that give uv the mirror and wheel folders in the output of `pip config list`."""
    settings = dict(line.split("=", 1) for line in pip_config.splitlines())
    return {
        variable: ",".join(ast.literal_eval(settings[f"{section}.{key}"]).split())
        for section in ("global", "install", ":env:")  # The last one wins, as in pip.
        for key, variable in PIP_SETTINGS.items()
        if f"{section}.{key}" in settings
    }


def torch_builds() -> list[list[str]]:
    """Return uv's arguments for each build of torch that suits this machine, best first."""
    torch = locked("torch")
    if sys.platform != "linux" or shutil.which("nvidia-smi") or "UV_TORCH_BACKEND" in os.environ:
        return [[torch]]
    # On Linux, PyPI has only the CUDA build. A mirror or a wheel folder may have the other, and PyTorch does.
    return [[f"{torch}+cpu"], [torch, "--torch-backend=cpu"], [torch]]


def run(*command: str | Path, **variables: str) -> bool:
    """Run a command with its output in the log, and tell whether it succeeded."""
    with LOG.open("a") as log:
        return not subprocess.call(command, stdout=log, stderr=log, env={**variables, **os.environ})


def install() -> bool:
    """Install uv and then everything else, and tell whether that succeeded."""
    pip, uv = TOOLS / "bin/pip", TOOLS / "bin/uv"
    if not (run(sys.executable, "-m", "venv", TOOLS) and run(pip, "install", locked("uv"))):
        return False
    variables = sources_of(subprocess.check_output([pip, "config", "list"], text=True))
    variables.update(UV_SYSTEM_CERTS="1", UV_COMPILE_BYTECODE="1", DS_BUILD_OPS="0")
    python = sys.executable if sys.version_info >= (3, 11) else "3.12"  # uv finds or fetches that one.
    PINS.write_text(constraints())
    into = ("pip", "install", "--python", str(VENV), "--constraints", str(PINS))
    return (
        run(uv, "venv", "--allow-existing", "--seed", "--python", python, VENV, **variables)
        and any(run(uv, *into, "--no-deps", *build, **variables) for build in torch_builds())
        and run(uv, *into, "--editable", ".[dev,serve]", **variables)
    )


if __name__ == "__main__":
    print("Installing into .venv; the first time takes a minute or two.", flush=True)
    VENV.mkdir(exist_ok=True)
    LOG.write_text("")
    if not install():
        sys.exit("\n".join([*LOG.read_text().splitlines()[-30:], f"The install failed. Details: {LOG}"]))
    print("Installed. To use the `evolvesim` command, first run: source .venv/bin/activate")
