"""Rows of a dataset on the Hugging Face hub."""

from pathlib import Path

from sim.config.schema import HubSource
from sim.core.errors import InputError, require_cache
from sim.data.rows import Rows, with_label_names


def read_hub_rows(source: HubSource) -> Rows:
    """Yield the rows of a hub dataset, from the cache if the hub cannot be reached."""
    import datasets  # Slow to import, and runs on files do without it.
    import huggingface_hub

    try:
        dataset = datasets.load_dataset(
            source.hub,
            source.config,
            split=source.split,
            revision=source.revision,
            data_dir=source.folder,
            streaming=source.rows is not None,
        )
        features = dataset.features or {}
        if source.rows:
            dataset = list(dataset.take(source.rows))
    except Exception as error:
        require_cache(Path(datasets.config.HF_DATASETS_CACHE), "HF_DATASETS_CACHE")
        require_cache(Path(huggingface_hub.constants.HF_HUB_CACHE), "HF_HUB_CACHE")
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot get the dataset {source.hub} from the hub or its cache ({cause}). "
            "To use files, set data.dir=FOLDER or the lists under `data`; see docs/data.md."
        ) from error
    for number, row in enumerate(dataset, 1):
        if source.subsets is None or row.get("subset") in source.subsets:
            yield f"row {number}", with_label_names(row, features)
