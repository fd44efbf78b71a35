"""What a row's name stands for, for a reader who does not know the strategies."""

from collections.abc import Iterator

from sim.config.layers import flatten, read_yaml
from sim.config.row_settings import by_row, settings_of
from sim.config.validation import fields
from sim.core.wording import as_typed
from sim.results.comparison import Comparison
from sim.results.directory import CLAIM
from sim.results.run import Run
from strategies.registry import BUILT_IN


def explained(label: str, run: Run, comparison: Comparison | None) -> Iterator[str]:
    """Yield a sentence on a row's strategy and its own settings, if all of its parts are built in."""
    parts = run.summary["parts"]
    if not set(parts) <= set(BUILT_IN):
        return
    # Each one's docstring begins with its name and a colon.
    names = [str(BUILT_IN[part].__doc__).partition(":")[0] for part in parts]
    strategy = " and ".join(name if name[:3].isupper() else name[0].lower() + name[1:] for name in names)
    saved = read_yaml(comparison.path / CLAIM, "config") if comparison else {"compare": {"settings": {}}}
    usual = by_row(saved.get("by_strategy", {}), "by_strategy")
    given = by_row(saved["compare"]["settings"], "compare.settings")
    own = flatten(settings_of(label, usual)) | flatten(settings_of(label, given))
    settings = " ".join(f"{key}={as_typed(value)}" for key, value in own.items())
    options = {
        f"params.{part}.{key}": field for part in parts for key, field in fields(BUILT_IN[part].Options)
    }
    # A switch's description says what it turns on.
    switches = [options[key].description for key, value in own.items() if key in options and value is True]
    meaning = "".join(f" That means: {text[0].lower()}{text[1:]}" for text in switches)
    yield f"{label} stands for {strategy}" + f", with {settings}" * bool(own) + f".{meaning}"
