"""Chat templates, rewritten so that a prompt is the same on any day and leads straight to the answer.

All of that is in the template's own text. An export has that text, and so makes the prompts of the run.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from jinja2 import TemplateError

QUESTION = {"role": "user", "content": "?"}
REPLY = {"role": "assistant", "content": "ANSWER"}
TODAY = re.compile(
    r"""(?P<call>strftime_now\(\s*(["'])(?P<format>.*?)\2\s*\))"""
    r"""(?P<pinned> if real_date else (?:'[^']*'|"[^"]*"))?"""  # In the template of an earlier export.
)
THINKING_OFF = "{%- set enable_thinking = enable_thinking | default(false) %}\n"
OPEN_REASONING = re.compile(r"<((?:\w+:)?think(?:ing)?)>\s*$")


def render(tokenizer: Any, messages: Sequence[Mapping[str, Any]], **settings: Any) -> str:
    """Return the text that the tokenizer's template makes of `messages`."""
    return tokenizer.apply_chat_template(messages, tokenize=False, **settings)


def pin_template(tokenizer: Any, today: date) -> None:
    """Make the tokenizer's template write `today` as the date, and ask for an answer with no reasoning.

    A caller of `apply_chat_template` can still pass `real_date=True` or `enable_thinking=True`.
    """
    _rewrite(tokenizer, lambda template: _with_thinking_off(_with_date(template, today)))
    with suppress(TemplateError, TypeError, ValueError):  # It is reported where a real prompt is made.
        if lead := _lead_to_answer(tokenizer):
            ending = f"{{%- if add_generation_prompt %}}{{{{ {lead!r} }}}}{{%- endif %}}"
            _rewrite(tokenizer, lambda template: template + ending)


def _rewrite(tokenizer: Any, change: Callable[[str], str]) -> None:
    """Change the tokenizer's template, or each of its named ones."""
    templates = tokenizer.chat_template
    if isinstance(templates, str):
        tokenizer.chat_template = change(templates)
    else:
        tokenizer.chat_template = {name: change(template) for name, template in templates.items()}


def _with_date(template: str, today: date) -> str:
    def pinned(found: re.Match[str]) -> str:
        choice = f"{found['call']} if real_date else {today.strftime(found['format'])!r}"
        return choice if found["pinned"] else f"({choice})"

    return TODAY.sub(pinned, template)


def _with_thinking_off(template: str) -> str:
    if "enable_thinking" in template and not template.startswith(THINKING_OFF):
        return THINKING_OFF + template
    return template


def _lead_to_answer(tokenizer: Any) -> str:
    """Return what must follow a prompt for the answer to come next."""
    prompt = render(tokenizer, [QUESTION], add_generation_prompt=True)
    if opened := OPEN_REASONING.search(prompt):
        return f"\n</{opened[1]}>\n\n"
    # A finished turn may have more before its text, such as the name of gpt-oss's final channel.
    before_answer = render(tokenizer, [QUESTION, REPLY]).rpartition(REPLY["content"])[0]
    lead = before_answer[len(prompt) :] if before_answer.startswith(prompt) else ""
    return lead if re.match(r"\s*<", lead) and prompt != render(tokenizer, [QUESTION]) else ""
