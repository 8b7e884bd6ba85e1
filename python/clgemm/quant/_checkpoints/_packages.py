"""The packages of the `checkpoints` extra, which are imported only when a file needs them."""

import importlib
from typing import Any


def package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f'checkpoints need the {name.partition(".")[0]} package: pip install "clgemm[checkpoints]"',
            name=name,
        ) from error
