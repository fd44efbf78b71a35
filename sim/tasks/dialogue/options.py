"""The `dialogue` section of a config."""

from pydantic import Field

from strategies import Options


class DialogueOptions(Options):
    """The options of the dialogue task."""

    history: int = Field(5, ge=1)
    """The most utterances that come before a reply."""
    distractors: int = Field(3, ge=1, le=100)
    """Wrong replies beside the true one, in training; at most 100."""
    test_distractors: int = Field(19, ge=1, le=100)
    """The same, in the held-out turns; at most 100."""
    choice_weight: float = Field(1.0, ge=0)
    """The weight of the choice head's loss, beside the reply's."""
