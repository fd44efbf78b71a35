"""Deciding whether answers are right, in one way for the simulator, the deployment and the ranks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sim.core.samples import Outcome, Sample
from sim.scorers.base import Case, Duel, Scorer, checked_scores
from sim.scorers.builtin import SCORERS
from sim.scorers.normalise import normalise
from strategies import Answer

PUBLISHED = {name: scorer() for name, scorer in SCORERS.items()}

Verdict = bool | None
"""Whether a prediction is right, or None if that cannot be told."""


@dataclass(frozen=True)
class Judge:
    """A run's scorer, with the rules for abstentions and for published datasets.

    Args:
        scorer: The run's scorer.
        abstention: The text that declines to answer, or None in a task whose models never abstain.
        is_chosen: Whether the config names the scorer, which then also replaces a published dataset's.

    Example:
        >>> from strategies import Query
        >>> judge, query = Judge(PUBLISHED["label"], "no idea"), Query("Capital of Norway?")
        >>> judge.verdicts([Case(query, "oslo", ["Oslo"]), Case(query, "Oslo", answers=[])])
        [True, False]
    """

    scorer: Scorer
    abstention: str | None = None
    is_chosen: bool = False

    def abstains(self, text: str) -> bool:
        """Tell whether `text` is the abstention."""
        return self.abstention is not None and normalise(text) == normalise(self.abstention)

    def verdicts(self, cases: Sequence[Case]) -> list[Verdict]:
        """Tell whether each prediction is right, with one call of each scorer that is needed.

        Args:
            cases: The predictions. Where a case has no answers, only the abstention is right.
        """
        verdicts: list[Verdict] = [None] * len(cases)
        places_by_scorer: dict[str | None, list[int]] = defaultdict(list)
        for place, case in enumerate(cases):
            if case.answers:
                places_by_scorer[None if self.is_chosen else case.scorer].append(place)
            else:
                verdicts[place] = self.abstains(case.prediction)
        for published, places in places_by_scorer.items():
            scorer = PUBLISHED[published] if published else self.scorer
            scores = checked_scores(scorer, [cases[place] for place in places])
            for place, score in zip(places, scores, strict=True):
                verdicts[place] = None if score is None else score >= scorer.passing_score()
        return verdicts

    def outcomes(self, samples: Sequence[Sample], answers: Sequence[Answer]) -> list[Outcome]:
        """Judge the answer to each sample.

        Where only a thumbs-down is known, repeating that reply is wrong, and any other is unjudged.

        Args:
            samples: The queries, with what is known of their right answers.
            answers: A version's answer to each.
        """
        pairs = list(zip(samples, answers, strict=True))
        labelled, disliked = {}, {}
        for place, (sample, answer) in enumerate(pairs):
            if sample.judged:
                labelled[place] = Case(
                    sample.query, answer.text, sample.answers, sample.scorer, sample.comment
                )
            elif sample.rejected:
                disliked[place] = Case(sample.query, answer.text, [sample.rejected], sample.scorer)
        correct = self._verdicts_by_place(labelled)
        correct |= {place: False for place, repeats in self._verdicts_by_place(disliked).items() if repeats}
        stale = self._verdicts_by_place(
            {
                place: Case(sample.query, answer.text, sample.outdated)
                for place, (sample, answer) in enumerate(pairs)
                if sample.outdated and correct.get(place) is False
            }
        )
        return [
            Outcome(
                sample,
                answer,
                correct=correct.get(place),
                abstained=self.abstains(answer.text),
                is_stale=bool(stale.get(place)),
            )
            for place, (sample, answer) in enumerate(pairs)
        ]

    def rows(self, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
        """Return each outcome's row in a run's files, set beside the sample's logged reply if it has one.

        Args:
            outcomes: What `outcomes` returned.
        """
        rows = [outcome.row() for outcome in outcomes]
        pairs = [(row, outcome) for row, outcome in zip(rows, outcomes, strict=True) if outcome.sample.logged]
        samples = [outcome.sample for _, outcome in pairs]
        duels = [
            Duel(sample.query, outcome.answer.text, str(sample.logged), sample.comment)
            for sample, (_, outcome) in zip(samples, pairs, strict=True)
        ]
        logged = self.outcomes(samples, [Answer(duel.rival) for duel in duels])
        for (row, _), of_log, repeats in zip(pairs, logged, self._repeats(samples, duels), strict=True):
            row.update(logged=of_log.answer.text, logged_correct=of_log.correct, repeats_logged=repeats)
        if duels and self.scorer.needs_no_reference:
            for (row, _), lead in zip(pairs, self.scorer.prefer(duels), strict=True):
                row["lead_over_logged"] = lead
        return rows

    def _repeats(self, samples: Sequence[Sample], duels: Sequence[Duel]) -> list[bool]:
        """Tell whether each reply is its rival again. A judge that will compare the two is spared this."""
        judge = replace(self, scorer=PUBLISHED["text"]) if self.scorer.needs_no_reference else self
        cases = [
            Case(duel.query, duel.reply, () if self.abstains(duel.rival) else (duel.rival,), sample.scorer)
            for sample, duel in zip(samples, duels, strict=True)
        ]
        return list(map(bool, judge.verdicts(cases)))

    def _verdicts_by_place(self, cases: Mapping[int, Case]) -> dict[int, Verdict]:
        return dict(zip(cases, self.verdicts(list(cases.values())), strict=True))
