"""A rank in the caller's own process."""

import subprocess
import sys

import pytest

# Exit handlers run last to first, so this one sees what the rank's has left.
SCRIPT = """
import atexit
import torch.distributed as dist
from cluster.local import local_rank

atexit.register(lambda: print(dist.is_initialized()))
with local_rank(1, on_gpu=False):
    pass
print(dist.is_initialized())
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "dist.destroy_process_group()"], ids=["left", "ended by the caller"])
def test_its_process_group_lasts_until_the_process_ends(ending):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT + ending], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == ["True", "False"] and "Traceback" not in result.stderr
