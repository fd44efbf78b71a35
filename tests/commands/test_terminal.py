"""What the terminal says."""

import json
from unittest.mock import patch

import pytest

from sim.commands.main import main, parse
from sim.commands.terminal import Terminal, seconds_left
from sim.core.errors import RunError
from sim.runtime.observer import Observer

CODES, SHOWN = "é\x1b]0;title\x07\x9b2J\r[red]", r"é\x1b]0;title\x07\x9b2J\r[red]"


@pytest.mark.parametrize(
    ("done", "at_once", "left"),
    [(0, 1, None), (2, 1, 120), (1, 2, 120), (2, 2, 120), (3, 2, 30), (5, 2, None)],
)
def test_runs_side_by_side_count_as_one_round(done, at_once, left):
    assert seconds_left(60, done, 6, at_once) == left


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
