"""Keeping what transformers and DeepSpeed print out of the user's way."""

from functools import cache
from logging import getLogger

from transformers.utils import logging


@cache
def quieten_libraries() -> None:
    """Turn off the progress bars and the messages that say nothing of use here."""
    logging.disable_progress_bar()  # They would only fill the log.
    # `save_pretrained` imports DeepSpeed, which would warn a Python caller that this process has no GPU.
    getLogger("DeepSpeed").addFilter(lambda record: "Setting accelerator to CPU" not in record.getMessage())
    # `load_stored` checks the same facts, and refuses a model for them.
    getLogger("transformers.modeling_utils").addFilter(
        lambda record: "LOAD REPORT" not in record.getMessage()
    )
    # FLAN-T5's config.json asks for an output layer that is tied, and its weights rightly win.
    getLogger("transformers.modeling_utils").addFilter(
        lambda record: "so we will NOT tie them" not in record.getMessage()
    )
