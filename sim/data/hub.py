"""Rows of a dataset on the Hugging Face hub."""

from pathlib import Path
from unittest.mock import patch

from sim.config.schema import HubSource
from sim.data.files import Rows
from sim.errors import InputError, require_cache

PROBE_SECONDS = 5


def read_hub_rows(source: HubSource) -> Rows:
    import datasets  # Slow to import, and runs on files do without it.
    import huggingface_hub

    try:
        huggingface_hub.dataset_info(source.hub, timeout=PROBE_SECONDS)
        unreachable = None
    except Exception as error:
        unreachable = error
    try:
        # `datasets` would retry for minutes before it looked in its cache.
        with (
            patch.object(datasets.config, "HF_HUB_OFFLINE", unreachable is not None),
            patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", unreachable is not None),
        ):
            dataset = datasets.load_dataset(
                source.hub,
                source.config,
                split=source.split,
                revision=source.revision,
                data_dir=source.folder,
                streaming=source.rows is not None,
            )
            if source.rows:
                dataset = list(dataset.take(source.rows))
    except Exception as error:
        require_cache(Path(datasets.config.HF_DATASETS_CACHE), "HF_DATASETS_CACHE")
        require_cache(Path(huggingface_hub.constants.HF_HUB_CACHE), "HF_HUB_CACHE")
        cause = str(unreachable or error).partition("\n")[0]
        raise InputError(
            f"Cannot get the dataset {source.hub} from the hub or its cache ({cause}). "
            "To use files, set data.dir=FOLDER or the lists under `data`; see docs/data.md."
        ) from error
    for number, row in enumerate(dataset, 1):
        if source.subsets is None or row.get("subset") in source.subsets:
            yield f"row {number}", row
