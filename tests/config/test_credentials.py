"""No credential in a setting reaches a file or the terminal."""

import pytest

from sim.resolve.load import load_config
from tests.support.command import evolvesim

SECRET = "hunter2hunter2hunter2hunter2hunter2"
PLUGIN = """
import os, strategies
class Mine(strategies.Strategy):
    class Options(strategies.Options):
        api_key: str = os.environ.get("MY_KEY", "")
        pad_token: str = "<pad>"
"""


@pytest.mark.parametrize(
    "setting",
    [
        f"sweep.mlflow.tracking_uri=https://ada:{SECRET}@tracker.invalid",
        f"sweep.mlflow.registry_uri=postgresql://ada:a/b@{SECRET}@db.invalid/runs",
        f"sweep.mlflow.tracking_uri=https://{SECRET}@tracker.invalid",
        f"sweep.mlflow.tracking_uri=https://tracker.invalid/?access_token={SECRET}",
        f"sweep.mlflow.tags.Password={SECRET}",
        f"sweep.wandb.settings.api_key={SECRET}",
        f"data.ood=[a.csv, 's3://ada:{SECRET}@bucket/b.csv']",
        f"sweep.mlflow.tracking_uri=postgresql://ada@srv:{SECRET}@db.invalid/runs",
        f"sweep.mlflow.tracking_uri=mssql+pyodbc:///?odbc_connect=UID%3Dada%3BPWD%3D{SECRET}",
        *(f"params.mine.{name}={SECRET}" for name in ("github_token", "openai_key", "clientSecret")),
        f"model.name=hf_{SECRET}",
        f"model.token={SECRET}",
        f"params.mine.api_key={SECRET}",
        f"https://ada:{SECRET}@tracker.invalid",
    ],
)
def test_a_credential_is_refused_and_not_shown(setting):
    with pytest.raises(ValueError, match=r"holds a credential|is not a setting") as raised:
        load_config("demo", [setting])
    assert SECRET not in str(raised.value)


@pytest.mark.slow
def test_nor_does_one_in_a_space_an_argument_or_a_default_get_out(tmp_path):
    uri = f"https://ada:{SECRET}@tracker.invalid"
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "space.yaml").write_text(f"update.lr: [0.1, 0.2]\nsweep.mlflow.tracking_uri: {uri}")
    for status, *command in (
        (2, "sweep", "--space", "space.yaml"),
        (2, "run", "strategy=mine.py:Mine"),
        (2, "run", "--out", uri),
        (2, "run", f"--tracker={uri}"),
        (0, "strategies", "mine.py:Mine"),
    ):
        result = evolvesim(*command, cwd=tmp_path, MY_KEY=SECRET)
        assert (result.returncode, SECRET in result.stdout + result.stderr) == (status, False), command
    assert not (tmp_path / "runs").exists()


def test_what_only_resembles_one_is_accepted(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    settings = [
        "sweep.mlflow.tracking_uri=http://tracker.invalid:5000/a?sort_key=c",
        "sweep.wandb.api_key_file=key",
    ]
    assert load_config("demo", [f"strategy={tmp_path}/mine.py:Mine", *settings]).params["mine"]["pad_token"]
