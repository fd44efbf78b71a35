"""A Python caller's terminal stays its own."""

import os
import subprocess
import sys

import pytest

SAVE = """
import sys
from pathlib import Path

from sim.resolve.load import load_config
from sim.tasks.qa import demo_model

demo_model.write_untrained(load_config("demo", []).model, Path(sys.argv[1]))
"""


@pytest.mark.slow
def test_saving_a_model_prints_nothing(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "DS_ACCELERATOR"}
    result = subprocess.run(
        [sys.executable, "-c", SAVE, tmp_path], env=variables, capture_output=True, text=True, check=True
    )
    assert (tmp_path / "model.safetensors").exists()
    assert result.stdout + result.stderr == ""
