"""What the terminal says."""

import json
from unittest.mock import patch

import pytest
from rich.console import Console

from sim.commands.main import main, parse
from sim.commands.tables import fitted_lines
from sim.commands.terminal import Terminal
from sim.core.errors import RunError
from sim.runtime.observer import EpisodeCount, Observer

CODES, SHOWN = "é\x1b]0;title\x07\x9b2J\r[red]", r"é\x1b]0;title\x07\x9b2J\r[red]"


def test_without_a_terminal_progress_is_a_plain_line_now_and_then(capfd):
    terminal = Terminal()
    count = EpisodeCount(terminal, "Comparing", {"a": 10, "b": 30})
    # The first minute is start-up, and a run that fails counts as over.
    for now, run, episode in [(0, "a", 0), (60, "b", 0), (64, "a", 2), (66, "b", 2), (80, "a", None)]:
        with patch("time.monotonic", return_value=now):
            count.reached(run, episode)
    assert capfd.readouterr().out.splitlines() == [
        "Comparing...",
        "Comparing: 5%, 76 s left",
        "Comparing: 30%, 47 s left",
    ]


def test_a_table_that_is_too_wide_goes_on_below_and_loses_nothing():
    header = ["Strategy", *(f"Old skills kept (key{number})" for number in range(9))]
    lines = list(fitted_lines(Console(width=50), header, [["er", *(f"{n}0.5 ±1" for n in range(9))]], 1))
    assert max(map(len, lines)) <= 50
    rows = [line.split()[1::2] for line in lines if line.startswith(" er ")]
    assert len(rows) > 1 and [cell for row in rows for cell in row] == [f"{n}0.5" for n in range(9)]


def test_escape_codes_are_shown_and_not_obeyed(capfd):
    terminal = Terminal()
    for say in (terminal.note, terminal.warn, terminal.stage):
        say(CODES)
    terminal.table([CODES], [[CODES]])
    terminal.standings([CODES], [[CODES]])
    terminal.console.print(terminal._bar)
    assert capfd.readouterr().out.count(SHOWN) == 8
    with pytest.warns(UserWarning) as caught:
        Observer().warn(CODES)
    assert str(caught[0].message) == SHOWN


def test_nor_are_those_in_an_error(capfd, tmp_path):
    def fail(_, terminal):
        terminal.directory = tmp_path / CODES
        raise RunError(CODES)

    (tmp_path / "log.jsonl").write_text(json.dumps({"id": CODES, "question": "?", "kind": "?"}))
    with patch("signal.signal"):
        assert main(["run", f"stream.log={tmp_path}/log.jsonl"]) == 2
        with patch("sim.commands.run.execute", fail):
            assert main(["run"]) == 1
    with pytest.raises(SystemExit):
        parse(["run", f"--{CODES}"])
    assert capfd.readouterr().err.count(SHOWN) == 4
