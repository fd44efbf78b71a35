import os
from unittest.mock import patch

import pytest
import torch.distributed as dist

from tests.support import ranks
from tests.support.tiny import task_of


@pytest.fixture(scope="session")
def task(models):
    return task_of(models / "t5")


@pytest.fixture(scope="session")
def process_group(tmp_path_factory):
    with patch.dict(os.environ, ranks.environment(0, 1)):
        ranks.join(tmp_path_factory.mktemp("group"), 0, 1)
    yield
    dist.destroy_process_group()


@pytest.fixture
def one_rank(process_group):
    """This process is the only rank."""
    with patch.dict(os.environ, ranks.environment(0, 1) | {"DS_ACCELERATOR": "cpu"}):
        yield
