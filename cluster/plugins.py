"""Users' strategies and triggers on the cluster: getting them to each node, and explaining their failures."""

import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ray import cloudpickle

from cluster.errors import TrainingError
from strategies import Strategy, Trigger

OWN_PACKAGES = ("cluster", "sim", "strategies", "tune_spaces")


def send_by_value(parts: Iterable[type]) -> None:
    """Make Ray send the code of users' classes, and of the modules beside them, and not just their names."""
    for part in _users_classes(parts):
        if (module := sys.modules.get(part.__module__)) is None:
            continue  # It came here by value, and travels on in that way.
        cloudpickle.register_pickle_by_value(module)
        if not getattr(module, "__file__", None):
            continue
        depth = module.__name__.count(".") + hasattr(module, "__path__")
        root = Path(str(module.__file__)).parents[depth]
        installed = root.name in ("site-packages", "dist-packages")
        for name, other in list(sys.modules.items()):
            file = Path(vars(other).get("__file__") or "") if inspect.ismodule(other) else Path()
            beside = (file.parent.name == name and file.parent.parent == root) or file == root / f"{name}.py"
            wanted = name == module.__name__.partition(".")[0] if installed else name not in OWN_PACKAGES
            if beside and wanted:
                cloudpickle.register_pickle_by_value(other)


def users_code(parts: Iterable[type]) -> list[str]:
    """The source of the modules that define users' classes; of the class alone, in a script or notebook."""
    sources = []
    for part in _users_classes(parts):
        with suppress(OSError, TypeError):  # Typed at a prompt, a class has no source.
            sources.append(
                inspect.getsource(part if part.__module__ == "__main__" else sys.modules[part.__module__])
            )
    return sources


@contextmanager
def blaming(parts: Iterable[type], culprit: str = "strategy") -> Iterator[None]:
    """Report an exception that passed through a user's class by that user's own files and lines."""
    try:
        yield
    except TrainingError:
        raise
    except Exception as error:
        members = [member for part in _users_classes(parts) for member in vars(part).values()]
        files = {member.__code__.co_filename for member in members if inspect.isfunction(member)}
        frames = traceback.extract_tb(error.__traceback__)
        folders = {Path(file).parent for file in files}
        own = [frame for frame in frames if Path(frame.filename).parent in folders]
        if not own:
            raise
        lines = "".join(traceback.format_list(own)).rstrip()
        raise TrainingError(f"the {culprit} raised {type(error).__name__}: {error}\n{lines}") from error


def _users_classes(parts: Iterable[type]) -> list[type]:
    classes = [base for part in parts for base in part.__mro__ if issubclass(base, Strategy | Trigger)]
    return [base for base in classes if base.__module__.partition(".")[0] not in OWN_PACKAGES]
