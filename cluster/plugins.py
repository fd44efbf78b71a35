"""Users' plug-ins on the cluster: getting them to each node, and explaining their failures."""

import ast
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from cluster.errors import ExplainedError, TrainingError
from cluster.shipping import running_ray
from strategies.plugin import Plugin

OWN_PACKAGES = ("cluster", "sim", "strategies", "tune_spaces")
INSTALLED = ("site-packages", "dist-packages")


def send_by_value(parts: Iterable[type]) -> None:
    """Make Ray send the code of users' classes, and of the modules beside them, and not just their names."""
    if not (ray := running_ray()):
        return
    for part in _users_classes(parts):
        if (module := sys.modules.get(part.__module__)) is None:
            continue  # It came here by value, and travels on in that way.
        ray.cloudpickle.register_pickle_by_value(module)
        if not getattr(module, "__file__", None):
            continue
        root = _root_of(module)
        installed = root.name in INSTALLED
        for name, other in list(sys.modules.items()):
            file = Path(vars(other).get("__file__") or "") if inspect.ismodule(other) else Path()
            beside = (file.parent.name == name and file.parent.parent == root) or file == root / f"{name}.py"
            wanted = name == module.__name__.partition(".")[0] if installed else name not in OWN_PACKAGES
            if beside and wanted:
                ray.cloudpickle.register_pickle_by_value(other)


def users_code(parts: Iterable[type]) -> list[str]:
    """Return the source of the modules of users' classes; of the class alone, in a script or notebook."""
    sources = []
    for part in _users_classes(parts):
        with suppress(OSError, TypeError):  # Typed at a prompt, a class has no source.
            sources.append(
                inspect.getsource(part if part.__module__ == "__main__" else sys.modules[part.__module__])
            )
    return sources


def imported_code(parts: Iterable[type]) -> list[str]:
    """Return the source of the user's own modules that the files of their classes import, at any depth."""
    modules = [sys.modules.get(part.__module__) for part in _users_classes(parts)]
    found: dict[Path, str] = {}
    for module in (module for module in modules if module and getattr(module, "__file__", None)):
        file, root = Path(str(module.__file__)), _root_of(module)
        others = [
            Path(entry) for entry in sys.path if Path(entry).is_absolute() and not _is_library(Path(entry))
        ]
        package = module.__name__.partition(".")[0] if root.name in INSTALLED else None
        waiting = [file] if file.is_file() else []
        while waiting:
            for other in _imported_files(waiting.pop(), [root, *others], package):
                if other != file and other not in found:
                    found[other] = other.read_text(encoding="utf-8", errors="replace")
                    waiting.append(other)
    return sorted(found.values())


def _imported_files(file: Path, roots: list[Path], package: str | None) -> Iterator[Path]:
    """Yield the files under `roots` that `file` imports. An installed `package` counts only its own."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:  # It is being edited, or is never imported.
        return
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        level, parent = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:
            names = [*(parent.split(".") if parent else ()), *alias.name.split(".")]
            if not level and (names[0] in OWN_PACKAGES or package not in (None, names[0])):
                continue
            for root in file.parents[level - 1 : level] if level else roots:
                stems = [root.joinpath(*names[:depth]) for depth in range(1, len(names) + 1)]
                candidates = (path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py"))
                yield from filter(Path.is_file, candidates)


def _root_of(module: ModuleType) -> Path:
    """Return the folder from which `module` is imported."""
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    return Path(str(module.__file__)).parents[depth]


def _is_library(folder: Path) -> bool:
    return folder.is_relative_to(sysconfig.get_path("stdlib")) or bool(set(folder.parts) & set(INSTALLED))


@contextmanager
def blaming(parts: Iterable[type]) -> Iterator[None]:
    """Report an exception that passed through a user's class by that user's own files and lines."""
    try:
        yield
    except ExplainedError:
        raise
    except Exception as error:
        members = [member for part in _users_classes(parts) for member in vars(part).values()]
        files = {member.__code__.co_filename for member in members if inspect.isfunction(member)}
        frames = traceback.extract_tb(error.__traceback__)
        folders = {Path(file).parent for file in files}
        users_frames = [frame for frame in frames if Path(frame.filename).parent in folders]
        if not users_frames:
            raise
        lines = "".join(traceback.format_list(users_frames)).rstrip()
        raise TrainingError(f"your code raised {type(error).__name__}: {error}\n{lines}") from error


def _users_classes(parts: Iterable[type]) -> list[type]:
    classes = [base for part in parts for base in part.__mro__ if issubclass(base, Plugin)]
    return [base for base in classes if base.__module__.partition(".")[0] not in OWN_PACKAGES]
