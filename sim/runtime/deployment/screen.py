"""Deciding whether a live server takes a client's feedback, holds it for the admin, or refuses it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from sim.core.indentation import trimmed
from sim.core.samples import FLAWS, Reply, Sample, Unfinished
from sim.data.logs.events import further_feedback
from sim.resolve.load import responds
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.activity import MOST_HELD
from sim.runtime.deployment.coordinator import Deployment
from sim.runtime.requests import FeedbackRequest, Receipt, Rejection
from sim.scorers.normalise import normalise_label
from strategies import Feedback
from strategies.feedback import UNSERVED, interpret

LONGEST_LABEL = 200
LEAST_LIKENESS = 0.8
"""The share of matching characters from which a text is taken for a typo: one wrong letter in five."""
FEW_PIECES = 8
"""The pieces of feedback that one user may have in an update, whatever share of it they are."""
MOST_HELD_OF_A_USER = MOST_HELD // 10
TOO_MUCH_OF_A_USER = Rejection(
    "overloaded",
    f"It would be held, and {MOST_HELD_OF_A_USER} others of this user already wait for the admin.",
)
TOO_MUCH_HELD = Rejection(
    "overloaded",
    f"It would be held, and {MOST_HELD:,} others already wait for the admin. Send it again later.",
)


@dataclass(frozen=True)
class Screened:
    """Feedback that could be learned."""

    feedback: Feedback
    held: str = ""
    """Why it must wait for the admin key, if it must."""
    new_label: str | None = None
    """The label that it adds to the head, if any."""


@dataclass(frozen=True)
class LabelRules:
    """The labels that a server may teach without asking its operator, and the room for more."""

    in_model: Mapping[str, str]
    """The live version's labels, under each normalised way to write them."""
    approved: Sequence[str]
    """The labels that feedback has added. An update may have yet to learn them."""
    in_data: Mapping[str, str]
    """The labels of the operator's own data, and the abstention, likewise."""
    most: int
    """The rows of the head."""

    def spelling(self, text: str) -> str | None:
        """Return the known label that `text` is, or None."""
        return self._known().get(normalise_label(text))

    def near_match(self, text: str) -> str | None:
        """Return the known label that `text` is probably a typo of, or None. Another number is no typo."""
        labels = {
            _letters(label): label for label in self._known().values() if _digits(label) == _digits(text)
        }
        found = get_close_matches(_letters(text), labels, n=1, cutoff=LEAST_LIKENESS)
        return labels[found[0]] if found and found[0] else None

    def has_row(self, label: str) -> bool:
        """Tell whether a label has a row of the head, or has been promised one."""
        return normalise_label(label) in self.in_model.keys() | _spellings(self.approved).keys()

    @property
    def spare_rows(self) -> int:
        """How many more labels the head can take."""
        return self.most - len(_spellings([*self.in_model.values(), *self.approved]))

    def _known(self) -> dict[str, str]:
        return {**self.in_data, **_spellings(self.approved), **self.in_model}


class Screen:
    """The checks on feedback before it is acknowledged."""

    def __init__(self, resolved: ResolvedConfig, in_data: Mapping[str, str], approved: list[str]) -> None:
        """`in_data` are the labels of the operator's data, and `approved` those that feedback has added."""
        self._approved, self._config = approved, resolved.config
        abstention = resolved.config.model.abstention
        self._in_data = {**in_data, normalise_label(abstention): abstention}
        self._stores_answers = any(
            responds(part) and part.stores_answers for part, _ in resolved.parts.values()
        )

    def receive(
        self, request: FeedbackRequest, deployment: Deployment, held: set[int]
    ) -> Receipt | Rejection:
        """Pass a client's feedback on to the deployment, unless it is refused, a repeat, or must wait.

        Args:
            request: The feedback.
            deployment: The deployment whose reply it is about.
            held: The ids of the replies whose feedback waits for the admin. This adds to them.
        """
        inbox = deployment.inbox
        if request.alias:
            request = replace(
                request, feedback=replace(request.feedback, id=inbox.aliases.get(request.alias, UNSERVED))
            )
        reply = inbox.replies.get(request.feedback.id)
        if reply is None and request.feedback.id in range(deployment.served):
            return Rejection("expired", "That reply is too old to get feedback.", "id")
        if reply is None:
            return Rejection("not_found", "No reply of this server has that id.", "id")
        request = replace(
            request, feedback=inbox.with_earlier(request.feedback, reply.id in held and not request.by_admin)
        )
        screened = self._screened(request, reply, deployment)
        if isinstance(screened, Rejection):
            return screened
        feedback = screened.feedback
        replaces_held = reply.id in held and inbox.teaches(feedback)
        if inbox.is_repeat(feedback) and not (replaces_held or request.is_resent):
            return Receipt(None, counted=False)
        notes: dict[str, object] = {**inbox.quote(reply.id), "time": feedback.time}
        if isinstance(reply.answer.text, Unfinished):
            notes["cut"] = True
        reason = screened.held or ("" if request.by_admin else self._users_limit(feedback, reply, deployment))
        if reason:
            if reply.id not in held and (rejection := _no_room(reply, held, inbox.replies)):
                return rejection
            held.add(reply.id)
            inbox.held[reply.id] = feedback
            said = {"correct": feedback.correct, "answers": feedback.answers, **further_feedback(feedback)}
            deployment.log("held", id=reply.id, **said, reason=reason, **notes)
            return Receipt(None, held=reason, counted=False)
        if request.is_resent:
            notes["resent"] = True
        if screened.new_label is not None:
            notes["new_label"] = screened.new_label
        verdict = deployment.feedback(feedback, **notes)
        if screened.new_label is not None:
            self._approved.append(screened.new_label)
        return Receipt(verdict)

    def _users_limit(self, feedback: Feedback, reply: Reply, deployment: Deployment) -> str:
        """Return why feedback from a named user must wait for the admin, if it must."""
        if reply.user is None:
            return ""
        rules, inbox, live = self._config.serve, deployment.inbox, deployment.live
        # A thumbs-up counts, since the user has written the question, and may have dictated the reply.
        has_text = feedback.comment is not None or inbox.teaches(feedback)
        if rules.user_text == "approve" and has_text and not live.task.has_labels:
            return "it would show or teach one user's text to others"
        ids = {entry.feedback.id for entry in deployment.unlearned} | {reply.id}
        of_user = sum(id in inbox.replies and inbox.replies[id].user == reply.user for id in ids)
        if of_user > max(FEW_PIECES, rules.user_share * len(ids)):
            return f"its user would have more than serve.user_share={rules.user_share:g} of the next update"
        return ""

    def _screened(
        self, request: FeedbackRequest, reply: Reply, deployment: Deployment
    ) -> Screened | Rejection:
        """Return what a request says of its reply, or why it cannot be taken."""
        text, live = reply.answer.text, deployment.live
        answers = _named_answers(request.feedback, text)
        feedback = replace(request.feedback, answers=None)
        if request.feedback.answers is not None:  # Unless it names any below, the reply came back unchanged.
            feedback = replace(feedback, correct=feedback.correct is not False)
        if answers is not None:
            sample = live.task.truncate_live(Sample(**reply.query.asked, answers=answers))
            if sample.flaw and not self._stores_answers:
                return _unusable(f"{FLAWS[sample.flaw]}, so it could not be learned")
            feedback = replace(feedback, answers=sample.answers, correct=None)
        elif not deployment.inbox.teaches(feedback):
            return Screened(feedback)

        screened: Screened | Rejection = Screened(feedback)
        if label_set := live.task.label_set(live.module):
            in_model, most = label_set
            rules = LabelRules(in_model=in_model, approved=self._approved, in_data=self._in_data, most=most)
            screened = self._with_label(request, feedback, text, rules)
        confirms_reply = feedback.answers is None or text in feedback.answers
        is_suspect = confirms_reply and not (request.by_admin or deployment.descends_from(reply.version))
        if isinstance(screened, Screened) and is_suspect:  # Or it would teach again what was undone.
            return replace(screened, held=f"it confirms a reply of version {reply.version}, which was undone")
        return screened

    def _with_label(
        self, request: FeedbackRequest, feedback: Feedback, reply: str, rules: LabelRules
    ) -> Screened | Rejection:
        """Check the label that an update would train on, and spell it as the server does."""
        given = (
            reply if feedback.answers is None else next(iter(feedback.answers), self._config.model.abstention)
        )
        known = rules.spelling(given)
        if known is not None and feedback.answers:
            feedback = replace(feedback, answers=(known, *feedback.answers[1:]))
        if rules.has_row(known or given):
            return Screened(feedback)
        if known is None and feedback.answers:
            if len(given) > LONGEST_LABEL:
                return _unusable(
                    f"it is no known label, and a new one has at most {LONGEST_LABEL} characters"
                )
            if not request.new_label and (near := rules.near_match(given)):
                remedy = 'If it is another label, send it with the admin key and "new_label": true'
                return _unusable(f"it is no known label, and is close to {near!r}. {remedy}")
        if rules.spare_rows <= 0:
            return _unusable(f"it is a new label, and the model already has classify.max_labels={rules.most}")
        if known is None and not request.by_admin:
            if self._config.serve.new_labels == "approve":
                return Screened(feedback, held="it is a new label")
            if len(self._approved) >= rules.spare_rows:
                return Screened(
                    feedback, held="it is a new label, and others have taken half of the spare rows"
                )
        return Screened(feedback, new_label=known or given)


def _no_room(reply: Reply, held: set[int], replies: Mapping[int, Reply]) -> Rejection | None:
    """Return why no more feedback can be held, of this reply's user or of anyone, if none can."""
    if len(held) >= MOST_HELD:
        return TOO_MUCH_HELD
    of_user = sum(id in replies and replies[id].user == reply.user for id in held)
    return TOO_MUCH_OF_A_USER if reply.user and of_user >= MOST_HELD_OF_A_USER else None


def _named_answers(feedback: Feedback, reply: str) -> tuple[str, ...] | None:
    """Return the right answers that a client names, or None for a bare thumb."""
    is_cut = isinstance(reply, Unfinished)
    if feedback.answers is None or (is_cut and feedback.answers in ((trimmed(reply),), (reply.strip(),))):
        return None  # The route has trimmed what came back, so `interpret` would not know the reply in it.
    return interpret(replace(feedback, reply=reply, is_cut=is_cut)).answers


def _unusable(reason: str) -> Rejection:
    return Rejection("invalid_request", f"'answer' cannot be used: {reason}.", "answer")


def _spellings(labels: Iterable[str]) -> dict[str, str]:
    return {normalise_label(label): label for label in labels}


def _letters(label: str) -> str:
    return re.sub(r"[\W_]+", "", normalise_label(label))


def _digits(label: str) -> list[str]:
    return re.findall(r"\d", label)
