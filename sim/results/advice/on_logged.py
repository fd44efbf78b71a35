"""How a row fared against the log's own replies, in words."""

from collections.abc import Iterator, Sequence

from sim.core.wording import counted, figure
from sim.results.advice.phrases import break_even, in_points, queries, says_nothing
from sim.results.evidence.logged import AgainstLogged, records_replies
from sim.results.evidence.replies import RIGHT, UNJUDGED, WRONG, Case, Replies
from sim.results.run import Run

HEADING = "Against the logged replies"
KEEP_THEM = "Keep serving what wrote the logged replies."


def verdict(label: str, against: AgainstLogged) -> str:
    """Return one sentence on whether a row is better than the logged replies."""
    scope = queries(len(against.replies), "later" if against.later else "replayed")
    lead = f"{in_points(against.lead)}, on all {scope}"
    if record := against.replies.record:
        lead = f"the judge gives it {record[0]:,.0f} wins and {record[1]:,.0f} losses, which is {lead}"
    if against.is_worse:
        return f"{label} is worse than the logged replies: {lead}."
    if against.is_better:
        return f"{label} is better than the logged replies: {lead}."
    if against.beats_their_equal and against.is_incumbent and against.allows_update:
        return (
            f"{label} is probably better than the logged replies: {lead}. It clearly beats its first "
            "version, which cannot be told from what wrote them."
        )
    if against.hides_losses:
        lead = "the log holds mostly errors, which hides what it breaks"
    elif says_nothing(against.lead):
        lead = f"the feedback on {scope} cannot tell"
    return f"{label} is not shown to be better than the logged replies: {lead}."


def reasons(against: AgainstLogged) -> Iterator[str]:
    """Yield sentences on what the lead over the logged replies rests on."""
    replies, lead = against.replies, against.lead
    right, wrong, unjudged = (round(replies.count(*cases)) for cases in (RIGHT, WRONG, UNJUDGED))
    if right:
        yield f"Of {_replies(right)} known to be right, it gets {replies.count(Case.BROKE):,.0f} wrong."
    if wrong:
        yield (
            f"Of {_replies(wrong)} with a correction or a thumbs-down, it repeats "
            f"{replies.count(Case.REPEATED):,.0f}."
        )
    if checked := replies.count(Case.FIXED, Case.MISSED):
        changes = counted(round(checked), "change")
        yield f"Of its {changes} to corrected replies, it gets {replies.count(Case.FIXED):,.0f} right."
    if unjudged:
        yield f"Of {_replies(unjudged)} that nobody judged, it changes {replies.count(Case.CHANGED):,.0f}."
    if replies.record:
        yield "The judge saw each pair of replies in both orders. Unless both agree, it is a tie."
    elif lead.unknown:
        yield f"{_why_unknown(replies)}, so there are only bounds."
    elif replies.count(Case.CHANGED, Case.AVOIDED):
        yield (
            "The changes that nobody checked are weighed by those that somebody did. That assumes that "
            "whether a reply gets feedback depends only on whether it was right."
        )
    if wrong and replies.are_all_judged:
        yield (
            "Every one of these replies has feedback. If the log leaves out those without, it is no sample "
            "of your traffic, and the logged replies are probably better than they look."
        )
        if lead.points > 0 and not replies.record and (broke := replies.count(Case.BROKE)):
            yield break_even(100 * against.fixed / wrong, 100 * broke / right, model="what wrote the log")
    if not against.is_incumbent:
        yield (
            "Most feedback is on rows without a reply, so these few can only rule an update out. Any other "
            "gain here is over the first version, which may be worse than what you serve."
        )
    if not against.later:
        yield "No held-out query has a logged reply, so these are answers from before it had learned all."


def certainty(against: AgainstLogged) -> str:
    """Return how sure a gain over the logged replies is. Only one that rests on no assumption is clear."""
    lead = against.later_lead
    if not lead.is_clear_gain:
        return "The gain is only likely: no held-out queries show it beyond noise."
    if against.replies.record:
        return "The gain is clear as far as the judge is right: its 95% interval leaves out zero."
    if against.is_certain and against.replies.are_all_judged:
        return "The gain is clear if the log is a fair sample of traffic: its 95% bounds leave out zero."
    if against.is_certain:
        return "The gain is clear: its 95% bounds leave out zero, whatever the unchecked changes are worth."
    return (
        "The gain is likely: its 95% bounds on the later queries leave out zero. It is not certain: if every "
        "change that nobody checked were for the worse, it could be "
        f"{figure(lead.floor, signed=True)} points."
    )


def unrecorded(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a caution if any of these runs is of a log, and from a release that did not save its replies."""
    if any(run.config["stream"].get("log") and not records_replies(run) for run in runs):
        yield (
            "These runs did not record the log's own replies, and are not compared with them. If the log has "
            "replies, run the command again with a new --out before you act on this."
        )


def _why_unknown(replies: Replies) -> str:
    if not replies.count(*RIGHT):
        return "No logged reply is known to be right, which hides what it breaks"
    if not replies.count(Case.FIXED, Case.MISSED):
        return "None of the replies that it changes was corrected, which hides what it fixes"
    if unknown := round(replies.count(Case.UNRECORDED)):
        return f"The log has no reply to {counted(unknown, 'query', 'queries')}"
    return "It changes right replies as often as wrong ones, which hides what the unjudged ones were"


def _replies(count: int) -> str:
    return counted(count, "logged reply", "logged replies")
