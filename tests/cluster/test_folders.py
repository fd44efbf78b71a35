"""A folder's copy on another node. Here that node is this one, but every byte goes through Ray."""

import os

import pytest
import ray

from cluster import folders
from cluster.on_ray.connection import connect

pytestmark = pytest.mark.slow


def contents(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def test_a_mirror_follows_new_changed_and_deleted_files(tmp_path):
    there, here = tmp_path / "there", tmp_path / "here"
    (there / "old").mkdir(parents=True)
    here.mkdir()
    for name in ("old/shard", "table", "kept"):
        (there / name).write_text(name)
    with connect():
        mirror = folders.NodeMirror(ray.get_runtime_context().get_node_id(), there)
        mirror.fetch(here)
        assert contents(here) == contents(there)
        kept = (there / "kept").stat()

        (here / "old/shard").unlink()
        (here / "table").write_text("table, with more rows")
        (here / "new/deep").mkdir(parents=True)
        (here / "new/deep/empty").touch()
        (here / "large").write_bytes(os.urandom(1000) * (folders.MESSAGE_BYTES // 1000 + 1))
        mirror.send(here)
    assert contents(there) == contents(here)
    assert not (there / "old").exists()
    assert (there / "kept").stat().st_ino == kept.st_ino, "an unchanged file is not sent"
    assert (there / "table").stat().st_mode & 0o077 == 0, "it may hold users' text"
