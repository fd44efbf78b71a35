"""With this folder on PYTHONPATH, every Python process lacks the facilities that macOS lacks."""

import os
import platform
import sys
from importlib.machinery import PathFinder

del os.sched_getaffinity, os.sched_setaffinity
platform.libc_ver = lambda *_, **__: ("", "")


def no_fate_sharing(utils):
    utils.linux_prctl = False


def no_onednn(mkldnn):
    mkldnn.is_available = lambda: False


class AfterImport:
    CHANGES = (("ray._private.utils", no_fate_sharing), ("torch.backends.mkldnn", no_onednn))

    def find_spec(self, name, path, target=None):
        if change := dict(self.CHANGES).get(name):
            spec = PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), change(module))
            return spec
        return None


sys.meta_path.insert(0, AfterImport())
