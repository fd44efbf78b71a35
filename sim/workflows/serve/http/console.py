"""The console's page and its forms, as HTTP has them."""

import hmac
from collections.abc import Mapping
from urllib.parse import parse_qsl

from sim.runtime.requests import (
    AdminRequest,
    PauseRequest,
    PinRequest,
    Rejection,
    RestoreRequest,
    ReviewRequest,
    WithdrawRequest,
)
from sim.workflows.serve.access import ADMIN_KEY, Keys
from sim.workflows.serve.http.protocol import (
    ForgetBody,
    RequestError,
    invalid,
    name_of,
    validated,
    version_of,
)

PAGE_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY", "Referrer-Policy": "same-origin"}


def form_token(keys: Keys, server_id: str) -> str:
    """Return the secret in each of the console's forms.

    A browser sends the password with any site's form, and no other site can read this from the page.
    """
    return hmac.new(keys.hashes[ADMIN_KEY], f"console {server_id}".encode(), "sha256").hexdigest()


def action_in(content: bytes, keys: Keys, server_id: str) -> AdminRequest:
    """Return what a posted form asks for, or raise unless it comes from the console."""
    form = dict(parse_qsl(content.decode(errors="replace")))
    if not hmac.compare_digest(form.get("token", "").encode(), form_token(keys, server_id).encode()):
        raise RequestError(Rejection("wrong_key", "That form is not from this console. Load the page again."))
    return _action(form, server_id)


def _action(form: Mapping[str, str], server_id: str) -> AdminRequest:
    action, subject = form.get("action"), form.get("subject", "")
    match action:
        case "approve" | "dismiss":
            return ReviewRequest(name_of(subject, server_id), approves=action == "approve")
        case "withdraw":
            return WithdrawRequest(name_of(subject, server_id))
        case "restore":
            return RestoreRequest(version_of(subject))
        case "pin" | "unpin":
            return PinRequest(version_of(subject), is_pinned=action == "pin")
        case "pause" | "resume":
            return PauseRequest(is_paused=action == "pause")
        case "forget":
            return validated(ForgetBody, {form.get("by", ""): subject}).request()
    raise invalid("The console has no such button.", "action")
