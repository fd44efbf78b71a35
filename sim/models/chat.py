"""Chat templates, rendered so that a prompt is the same on any day and leads straight to the answer."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from sim.config.schema import ModelConfig

QUESTION, REPLY = {"role": "user", "content": "?"}, {"role": "assistant", "content": "ANSWER"}
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
OPEN_REASONING = re.compile(r"<((?:\w+:)?think(?:ing)?)>\s*$")


def render(
    tokenizer: Any, config: ModelConfig, messages: Sequence[Mapping[str, Any]], **settings: Any
) -> str:
    """Return the text that the tokenizer's template makes of `messages`."""
    own = tokenizer.get_chat_template(tools=settings.get("tools"))
    dated = TODAY.sub(lambda call: repr(config.chat_date.strftime(call[2])), own)
    return tokenizer.apply_chat_template(
        messages, chat_template=dated, tokenize=False, enable_thinking=False, **settings
    )


def skip_reasoning(tokenizer: Any, config: ModelConfig) -> None:
    """Extend a template whose prompt would have the model reason first. An export keeps the extension."""
    with suppress(TemplateError, TypeError, ValueError):  # It is reported where a real prompt is made.
        if lead := _lead_to_answer(tokenizer, config):
            ending, own = (
                f"{{%- if add_generation_prompt %}}{{{{ {lead!r} }}}}{{%- endif %}}",
                tokenizer.chat_template,
            )
            tokenizer.chat_template = (
                own + ending if isinstance(own, str) else {name: text + ending for name, text in own.items()}
            )


def _lead_to_answer(tokenizer: Any, config: ModelConfig) -> str:
    """Return what must follow a prompt for the answer to come next."""
    prompt = render(tokenizer, config, [QUESTION], add_generation_prompt=True)
    if opened := OPEN_REASONING.search(prompt):
        return f"\n</{opened[1]}>\n\n"
    # A finished turn may have more before its text, such as the name of gpt-oss's final channel.
    before_answer = render(tokenizer, config, [QUESTION, REPLY]).rpartition(REPLY["content"])[0]
    lead = before_answer[len(prompt) :] if before_answer.startswith(prompt) else ""
    return lead if re.match(r"\s*<", lead) and prompt != render(tokenizer, config, [QUESTION]) else ""
