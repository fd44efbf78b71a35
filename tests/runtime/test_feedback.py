"""What feedback means, and its way from a deployment to a strategy."""

import pytest

from strategies.feedback import Feedback, interpret


def ignoring_case(reply, answers):
    return reply.lower() in (answers or ["no idea"])


@pytest.mark.parametrize(
    ("said", "answers", "rejected", "verdict"),
    [
        ({}, None, None, None),
        ({"correct": True}, ("Lyon",), None, True),
        ({"correct": False}, None, "Lyon", False),
        ({"answers": ("paris",)}, ("paris",), "Lyon", False),
        ({"answers": ("lyon",)}, ("lyon",), None, True),
        ({"answers": ()}, (), "Lyon", False),
        ({"answers": ("paris",), "correct": True, "reply": "lyon"}, ("paris", "lyon"), None, True),
        ({"answers": ("Lyon",), "correct": False}, None, "Lyon", False),
        ({"answers": ("paris",), "rejected": "Rome"}, ("paris",), "Rome", False),
        ({"correct": True, "reply": "No idea"}, (), None, True),
        ({"correct": True, "reply": ""}, None, None, True),
        ({"correct": True, "is_cut": True}, None, None, True),
        ({"answers": ("Lyon",), "is_cut": True}, None, None, None),
        ({"correct": True, "about": "paris"}, ("paris",), "Lyon", False),
        ({"correct": False, "about": "rome"}, None, "rome", None),
        ({"correct": False, "about": "lyon"}, None, "lyon", False),
        ({"correct": False, "about": "Ly", "is_cut": True}, None, "Ly", False),
    ],
)
def test_what_feedback_on_a_reply_means(said, answers, rejected, verdict):
    meant = interpret(Feedback(**{"reply": "Lyon"} | said), ignoring_case)
    assert (meant.answers, meant.rejected, meant.verdict) == (answers, rejected, verdict)


def test_a_reply_that_comes_with_its_verdict_is_not_scored_again():
    feedback = Feedback(answers=("paris",), reply="Lyon", verdict=False)
    assert interpret(feedback, is_correct=None).rejected == "Lyon"
