"""The tutorial's strategy, `evolvesim strategies` and `evolvesim check-strategy`."""

import re

import pytest

from strategies.registry import BUILT_IN
from tests.support.command import BROKEN, evolvesim, succeeded

TUTORIAL = "examples/my_strategy.py:MyStrategy"
RESPONDER = "examples/my_responder.py:Corrections"


def test_the_list_has_every_part_and_a_users_options():
    listed = succeeded(evolvesim("strategies", "+".join(BUILT_IN), TUTORIAL, "drift"))
    assert re.findall(r"^\S+", listed, re.MULTILINE) == [*BUILT_IN, "my_strategy", "trigger=drift"]
    assert re.search(r"params\.er\.buffer_size=1024 +The most examples", listed)
    assert re.search(r"params\.my_strategy\.damping=0\.001 +ξ", listed)


@pytest.mark.slow
def test_sound_classes_pass_and_each_fault_fails_its_own_check():
    faults = {
        "Unseeded": "is repeatable",
        "Fickle": "is repeatable",
        "Amnesiac": "survives save and load",
        "ShardMinded": "1 and 2 ranks agree",
        "Raising": "runs",
    }
    sound = [name for name, part in BUILT_IN.items() if not (part.needs_labels or part.needs_prompts)]
    result = evolvesim(
        "check-strategy", *sound, TUTORIAL, RESPONDER, *(f"{BROKEN}:{name}" for name in faults)
    )
    assert dict(re.findall(r"^FAIL .*:(\w+): (.*)", result.stdout, re.MULTILINE)) == faults, result.stdout
    assert f"{len(sound) + 2} of {len(sound) + 7} strategies passed." in result.stdout
    assert f'File "{BROKEN}", line 10' in result.stdout
    assert result.returncode == 1
