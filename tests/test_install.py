"""The lock file, and the choices of `make setup`."""

import re
import sys
import tomllib
from itertools import chain

import pytest
from packaging.requirements import Requirement

from scripts import install
from tests.support.command import ROOT

LOCK = (ROOT / "requirements.lock").read_text()


def test_the_lock_file_satisfies_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = dict(re.findall(r"^(\S+)==(\S+)", LOCK, re.MULTILINE))
    for requirement in map(
        Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())
    ):
        assert versions[requirement.name.lower()] in requirement.specifier, "run `make lock`"


def test_the_lock_file_has_only_versions():
    for line in LOCK.splitlines():
        assert re.fullmatch(r"#[\w :]*|[\w.-]+==[\w.]+( ; .*)?", line)


def test_a_named_build_of_torch_brings_its_own_cuda_libraries(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("UV_TORCH_BACKEND", raising=False)
    assert install.constraints() == LOCK
    monkeypatch.setenv("UV_TORCH_BACKEND", "cu126")
    pinned = re.findall(r"^(\S+)==", install.constraints(), re.MULTILINE)
    assert {"torch", "ray", "transformers"} <= set(pinned)
    assert [name for name in pinned if re.search("cuda|nvidia|triton", name)] == []


def test_uv_gets_pips_mirror_and_wheel_folders():
    listed = (
        ":env:.index-url='https://near.example/simple?a=b'\nglobal.index-url='https://far.example'\n"
        "global.find-links='\\n/one\\n/two'\nglobal.timeout='5'\n"
    )
    expected = {"UV_DEFAULT_INDEX": "https://near.example/simple?a=b", "UV_FIND_LINKS": "/one,/two"}
    assert install.sources_of(listed) == expected
    assert install.sources_of("") == {}


@pytest.mark.parametrize(
    ("system", "nvidia", "cpu_build"),
    [("linux", None, True), ("linux", "found", False), ("darwin", None, False)],
)
def test_the_cpu_build_comes_first_on_linux_without_an_nvidia_gpu(monkeypatch, system, nvidia, cpu_build):
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("UV_TORCH_BACKEND", raising=False)
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr("shutil.which", lambda _: nvidia)
    assert install.torch_builds()[0][0].endswith("+cpu") == cpu_build
