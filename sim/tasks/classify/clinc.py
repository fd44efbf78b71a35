"""CLINC150, from "An Evaluation Dataset for Intent Classification and Out-of-Scope Prediction"."""

from collections.abc import Sequence
from typing import Any

from sim.core.samples import Sample, Split

ON_HUB = "clinc/clinc_oos"
OUT_OF_SCOPE = "oos"
SPLITS: dict[str, Split] = {"train": "train", "val": "validation", "test": "test"}
INTENTS = {
    "auto_and_commute": (
        "current_location directions distance gas gas_type jump_start last_maintenance mpg oil_change_how "
        "oil_change_when schedule_maintenance tire_change tire_pressure traffic uber"
    ),
    "banking": (
        "account_blocked balance bill_balance bill_due freeze_account interest_rate min_payment order_checks "
        "pay_bill pin_change report_fraud routing spending_history transactions transfer"
    ),
    "credit_cards": (
        "application_status apr card_declined credit_limit credit_limit_change credit_score damaged_card "
        "expiration_date improve_credit_score international_fees new_card redeem_rewards "
        "replacement_card_duration report_lost_card rewards_balance"
    ),
    "home": (
        "calendar calendar_update next_song order order_status play_music reminder reminder_update "
        "shopping_list shopping_list_update smart_home todo_list todo_list_update update_playlist what_song"
    ),
    "kitchen_and_dining": (
        "accept_reservations calories cancel_reservation confirm_reservation cook_time food_last how_busy "
        "ingredient_substitution ingredients_list meal_suggestion nutrition_info recipe "
        "restaurant_reservation restaurant_reviews restaurant_suggestion"
    ),
    "meta": (
        "cancel change_accent change_ai_name change_language change_speed change_user_name change_volume "
        "maybe no repeat reset_settings sync_device user_name whisper_mode yes"
    ),
    "small_talk": (
        "are_you_a_bot do_you_have_pets fun_fact goodbye greeting how_old_are_you meaning_of_life tell_joke "
        "thank_you what_are_your_hobbies what_can_i_ask_you what_is_your_name where_are_you_from "
        "who_do_you_work_for who_made_you"
    ),
    "travel": (
        "book_flight book_hotel car_rental carry_on exchange_rate flight_status international_visa "
        "lost_luggage plug_type timezone translate travel_alert travel_notification travel_suggestion "
        "vaccines"
    ),
    "utility": (
        "alarm calculator date definition find_phone flip_coin make_call measurement_conversion roll_dice "
        "share_location spelling text time timer weather"
    ),
    "work": (
        "direct_deposit income insurance insurance_change meeting_schedule next_holiday payday pto_balance "
        "pto_request pto_request_status pto_used rollover_401k schedule_meeting taxes w2"
    ),
}
"""The intents of each domain. Neither the dataset's file nor its copy on the hub says which is whose."""
DOMAIN_OF = {intent: domain for domain, intents in INTENTS.items() for intent in intents.split()}


def in_role(samples: Sequence[Sample], role: str, upstream: Sequence[str] | None) -> list[Sample]:
    """Return the samples of a role's domains. By default, all domains are `upstream`."""
    upstream = upstream or list(INTENTS)
    domains = {"evolving": {OUT_OF_SCOPE}, "ood": INTENTS.keys() - set(upstream)}.get(role, upstream)
    return [sample for sample in samples if sample.source in domains]


def is_whole_file(row: Any) -> bool:
    """Tell whether a JSON value is the published file, which has a list of pairs for each split."""
    return isinstance(row, dict) and all(isinstance(row.get(key), list) for key in ("train", "oos_test"))


def samples_in(file: dict[str, Any]) -> list[Sample]:
    """Return the samples of the published file."""
    return [
        _sample(text, intent, f"{key}-{number}", split)
        for name, split in SPLITS.items()
        for key in (name, f"{OUT_OF_SCOPE}_{name}")
        for number, (text, intent) in enumerate(file.get(key, ()), 1)
    ]


def from_hub(sample: Sample, split: Split | None) -> Sample:
    """Return a sample of the hub's copy as the published file would give it."""
    intent = sample.answers[0] if sample.answers else OUT_OF_SCOPE
    return _sample(sample.question, intent, f"{split}-{sample.id}", split)


def _sample(text: str, intent: str, id: str, split: Split | None) -> Sample:
    """Return a query, with its domain as its source."""
    if intent == OUT_OF_SCOPE:
        return Sample(text.strip(), id=id, source=OUT_OF_SCOPE, split=split)
    if intent not in DOMAIN_OF:
        raise ValueError(f"{intent!r:.40} is not an intent of CLINC150")
    return Sample(text.strip(), answers=(intent,), id=id, source=DOMAIN_OF[intent], split=split)
