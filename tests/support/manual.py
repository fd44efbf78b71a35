"""The manual's pages, followed as a reader would."""

import re
import shlex
import sys
from contextlib import ExitStack

import yaml

from tests.support.command import ROOT, call, evolvesim, succeeded
from tests.support.server import RunningServer

SHORTER = ["update.epochs=2", "eval.size=24"]


def guides():
    nav = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
    (entries,) = (part["How-to guides"] for part in nav if "How-to guides" in part)
    return [page for entry in entries for page in entry.values()]


def blocks(page):
    """Each fenced block's language, title and text."""
    return re.findall(
        r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', (ROOT / "docs" / page).read_text(), re.M | re.S
    )


def shortened(words):
    """A command with less training and smaller tests, and in one process unless it is about ranks."""
    if words[0] not in ("run", "compare", "sweep") or "runs/live" in words:
        return words
    needs_ray = words[0] == "sweep" or any(word.startswith("cluster.") for word in words)
    is_sampled = not any(
        word.startswith(("--log", "stream.", "start_from", "examples/decision")) for word in words
    )
    return [*words, *SHORTER, *["stream.episodes=6"] * is_sampled, f"cluster.local={not needs_ray}"]


def follow(page, folder, adapt=list):
    """Run a page's commands in `folder`, and return what each printed.

    A titled Python block is saved under its title, and one that begins with an import of a library is run.
    A job's command is run without `ray job submit`, which `test_cluster.py` covers.
    """
    printed, variables = {}, {}
    succeeded(evolvesim("examples", cwd=folder))
    with ExitStack() as servers:
        for language, title, text in blocks(page):
            if language == "python" and title:
                (folder / title).write_text(text)
            elif language == "python" and "class " not in text:
                printed[text] = succeeded(call(sys.executable, "-c", text, cwd=folder, **variables))
            elif language == "sh" and not title:
                servers.close()
                for line in text.replace("\\\n", " ").splitlines():
                    line = re.sub(r"^ray job submit .*?-- ", "", line).replace(
                        "python sim/run.py", "evolvesim run"
                    )
                    program, *words = shlex.split(line, comments=True)
                    if program == "export":
                        variables |= dict(word.split("=") for word in words)
                    elif program == "evolvesim" and words[0] == "serve":
                        server = RunningServer(
                            folder / "server.txt", [*words[1:], "--port", "8000"], variables, folder
                        )
                        servers.callback(server.stop)
                        server.wait_for(lambda server=server: "is live at" in server.output)
                    elif program == "evolvesim":
                        printed[line] = succeeded(evolvesim(*adapt(words), cwd=folder, **variables))
                    else:
                        assert program in ("ray", "make"), line  # They set up a machine.
    return printed
