"""The command line. It imports a command only once that is chosen, so that `--help` is quick."""

import os
import signal
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

from cluster.process.environment import worker_variables
from cluster.process.importing import import_at_once, without_collection
from sim.core.errors import InputError, RunError, refuse_windows, without_credentials
from sim.core.files import private
from sim.core.wording import printable
from sim.version import VERSION

CONFIGS = ", ".join(
    sorted(file.stem for file in (Path(__file__).parents[1] / "config/builtin").glob("*.yaml"))
)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(without_credentials(message)))


def build_parsers() -> tuple[ArgumentParser, Mapping[str, ArgumentParser]]:
    """Return the main parser, and each command's parser by name."""
    parser = _Parser(
        prog="evolvesim",
        description="Simulate how a deployed language model evolves as it learns from its mistakes.",
    )
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, purpose: str, configured: bool = True) -> ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if configured:
            command.add_argument(
                "--config",
                default="demo",
                metavar="NAME|FILE",
                help=f"{CONFIGS}, or a YAML file (default: demo)",
            )
            command.add_argument(
                "--out", metavar="DIR", help="where results go (default: a new folder in runs/)"
            )
            command.add_argument(
                "settings",
                nargs="*",
                metavar="key=value",
                help="such as update.lr=1e-4; docs/config.md has all keys",
            )
        return command

    def add_simulating(name: str, purpose: str) -> ArgumentParser:
        command = add(name, purpose)
        command.add_argument(
            "--log", metavar="FILE", help="your own log: a file, a folder or a glob in quotes"
        )
        command.set_defaults(config=None)  # A log, or what is resumed, brings its own.
        return command

    run = add_simulating("run", "Run one simulation.")
    run.add_argument("--resume", action="store_true", help="go on from the last checkpoint in --out")
    run.add_argument(
        "--beside",
        metavar="STRATEGY",
        help="run this strategy too, and show both; give it again with --resume (the plain demo: finetune)",
    )

    inspect = add("inspect", "Show how a log is read. It needs no model.", configured=False)
    inspect.add_argument("log", metavar="FILE", help="a file, a folder or a glob in quotes")
    inspect.add_argument(
        "settings",
        nargs="*",
        metavar="key=value",
        help="data.columns.FIELD, any other key of `data` that says how a log is read, or stream.feedback",
    )

    review = add(
        "review", "Write a sheet of a log's queries that are most worth labelling.", configured=False
    )
    review.add_argument("--log", required=True, metavar="FILE", help="a file, a folder or a glob in quotes")
    review.add_argument("--count", type=int, default=200, metavar="N", help="default: 200")
    review.add_argument("--out", required=True, metavar="SHEET", help="a new .xlsx or .csv file")
    review.add_argument(
        "settings", nargs="*", metavar="key=value", help="as for inspect, or model.name, a sentence encoder"
    )

    for name, purpose in {
        "ask": "Put a question to the first and the latest version of a run or a server.",
        "forget": "Erase a query or a user from a server, or a correction from a run's memory.",
    }.items():
        ask = add(name, purpose, configured=False)
        ask.add_argument("run", metavar="RUN_OR_SERVER", help="the folder of a completed run or of a server")
        subject = ask.add_mutually_exclusive_group()
        subject.add_argument("--question", metavar="TEXT", help="asked for, if left out")
        if name == "forget":
            subject.add_argument(
                "--user", metavar="NAME", help="all queries to a server that named this user"
            )
        else:
            ask.add_argument(
                "--version", type=int, metavar="N", help="a server's version (default: the live one)"
            )
        context = ask.add_mutually_exclusive_group()
        context.add_argument("--context", metavar="TEXT", help="asked for, if left out")
        context.add_argument(
            "--context-file", metavar="FILE", help="a UTF-8 text file that holds the context"
        )

    compare = add_simulating(
        "compare", "Run strategies × seeds on identical streams. Given --out again, it resumes."
    )
    compare.add_argument("--strategies", metavar="A,B,...", help="default: the config's compare.strategies")
    compare.add_argument("--seeds", type=int, metavar="N", help="default: the config's compare.seeds")

    sweep = add_simulating(
        "sweep", "Search for the settings that learn the most within a budget of forgetting."
    )
    sweep.add_argument("--space", metavar="NAME|FILE", help="such as joint, or a YAML or Python file")
    sweep.add_argument("--trials", type=int, metavar="N", help="default: 12, or a whole grid")
    sweep.add_argument("--resume", action="store_true", help="go on with the sweep in --out, a folder or URI")

    serve = add(
        "serve", "Serve a run's final version over HTTP, and go on learning from feedback.", configured=False
    )
    serve.add_argument(
        "words",
        nargs="*",
        metavar="RUN|key=value",
        help="a completed run or comparison, and then any settings",
    )
    serve.add_argument(
        "--config", metavar="NAME|FILE", help="start from this config's f_0, in place of a RUN"
    )
    serve.add_argument(
        "--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine reaches"
    )
    serve.add_argument(
        "--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one"
    )
    serve.add_argument(
        "--out", metavar="DIR", help="where its log and versions go (default: a new folder in runs/)"
    )
    serve.add_argument("--resume", action="store_true", help="go on with the server in --out")

    export = add("export", "Write a run's or a server's version as a model folder.", configured=False)
    export.add_argument("source", metavar="RUN_OR_SERVER", help="a run, a comparison or a server")
    export.add_argument("--version", type=int, metavar="N", help="a server's version (default: the live one)")
    export.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    export.add_argument(
        "--weights-only", action="store_true", help="leave out a serving policy that only evolvesim runs"
    )

    add("fisher", "Compute, save and analyse f_0's Fisher, on params.ewc.fisher_size upstream examples.")

    report = add(
        "report", "Write one page about saved runs, comparisons, a sweep or a Fisher.", configured=False
    )
    report.add_argument("directories", nargs="+", metavar="DIR", help="the folders of the results")
    report.add_argument(
        "--out", metavar="FILE", help="default: DIR/report.html, or for several a new file here"
    )

    pretrain = add("pretrain", "Make f_0: train model.name on the upstream data.")
    pretrain.add_argument("--resume", action="store_true", help="go on from the last checkpoint in --out")

    listing = add("strategies", "List the strategy parts and triggers, with their options.", configured=False)
    listing.add_argument("parts", nargs="*", metavar="PART", help="default: all that are installed")

    check = add("check-strategy", "Test strategies on a tiny model and real ranks.", configured=False)
    check.add_argument(
        "words",
        nargs="*",
        metavar="STRATEGY|key=value",
        help="default: all built in for any task; the keys are params.PART.OPTION and cluster.max_cores",
    )

    examples = add("examples", "Write the manual's example files into a new folder.", configured=False)
    examples.add_argument("folder", nargs="?", default="examples", metavar="DIR", help="default: examples")
    return parser, commands.choices


def parse(arguments: Sequence[str]) -> Namespace:
    parser, commands = build_parsers()
    if arguments and arguments[0] in commands:
        # Settings may stand on both sides of a flag, which a sub-parser alone does not allow.
        return commands[arguments[0]].parse_intermixed_args(arguments[1:], Namespace(command=arguments[0]))
    return parser.parse_args(arguments)


def _interrupt_once(_: int, frame: FrameType | None) -> None:
    """Treat SIGTERM as Ctrl-C. `timeout` and `make` send a second, which must not end the clean-up."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    on_ctrl_c = signal.getsignal(signal.SIGINT)  # Ray Tune has its own, which first ends the trials.
    if not callable(on_ctrl_c):
        raise KeyboardInterrupt
    on_ctrl_c(signal.SIGINT, frame)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for bad input, 130 if interrupted, 1 for a failure."""
    parsed = parse(sys.argv[1:] if arguments is None else arguments)
    os.environ.update(worker_variables())  # Before torch is imported, for a local run.
    with without_collection():
        from sim.commands.terminal import Terminal
        from sim.results.storage.directory import LOG

    signal.signal(signal.SIGTERM, _interrupt_once)
    terminal = Terminal()
    try:
        refuse_windows()
        return import_at_once(f"sim.commands.{parsed.command.replace('-', '_')}").execute(parsed, terminal)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into SystemExit.
        has_results = terminal.directory and (terminal.directory / LOG).exists()
        kept = f" What there is so far is in {terminal.directory}" if has_results else ""
        print(printable(f"Interrupted.{kept}"), file=sys.stderr)
        return 130
    except Exception as error:
        if terminal.directory is None:
            raise
        expected = isinstance(error, RunError | OSError)
        last_line = str(error).strip().rpartition("\n")[2]
        cause = error if expected else f"{type(error).__name__}: {last_line}"
        print(printable(f"Error: {cause}\nDetails: {terminal.directory / LOG}"), file=sys.stderr)
        with suppress(OSError), private(terminal.directory / LOG).open("a") as log:  # The disk may be full.
            traceback.print_exc(file=log)
        return 1
