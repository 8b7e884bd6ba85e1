"""Where tuned choices are kept: one JSON file for each device and driver. docs/tuning.md has the format."""

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from clgemm import _core
from clgemm._core import Device
from clgemm._renamed_variants import current_name
from clgemm._staging import replace_files

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

FORMAT_VERSION = 1


class Choice(NamedTuple):
    """`kernel` is what was chosen, and the others say for what. `weight_bits` is 0 but for a layer."""

    dtype: str
    precision: str
    prepared: bool
    m: int
    n: int
    k: int
    batches: int
    kernel: str
    weight_bits: int = 0


class NewerFormatError(ValueError):
    pass


def _identity(device: Device) -> dict[str, str]:
    return {"device": device.name, "platform": device.platform, "driver": device._details["driver_version"]}


def path_of(device: Device) -> Path:
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}.get(sys.platform)
    usual = usual or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get("CLGEMM_CACHE_DIR") or os.path.join(usual, "clgemm")
    name = re.sub(r"[^a-z0-9.]+", "-", " ".join(_identity(device).values()).lower()).strip("-")
    return Path(os.path.expanduser(folder), f"tuning-{name[-200:]}.json")


def _parse_choice(fields: dict[str, Any]) -> Choice:
    names = [name for name in Choice._fields if name in fields or name not in Choice._field_defaults]
    for name in names:
        kind = Choice.__annotations__[name]
        if type(fields[name]) is not kind or (kind is int and not 0 < fields[name] < 2**63):
            raise ValueError(f"{name} is {fields[name]!r}, not a valid {kind.__name__}")
    return Choice(*(fields[name] for name in names))._replace(kernel=current_name(fields["kernel"]))


def _read(device: Device) -> list[Choice]:
    """Read the device's file, and put its choices into effect. A damaged one is a ValueError."""
    try:
        document = json.loads(path_of(device).read_bytes())
        if type(document["version"]) is not int:
            raise ValueError(f"version is {document['version']!r}, not an integer")
        if document["version"] > FORMAT_VERSION:
            raise NewerFormatError(f"it has format {document['version']}, from a newer clgemm")
        choices = [_parse_choice(fields) for fields in document["choices"]]
        _core.set_tuning(device, list(choices))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except KeyError as error:
        raise ValueError(f"{error} is missing") from error
    except (TypeError, OverflowError, RecursionError, SyntaxError) as error:
        raise ValueError(error) from error
    return choices


def load(device: Device) -> None:
    try:
        _read(device)
    except (OSError, ValueError) as error:
        message = (
            f"clgemm cannot use the tuning file {path_of(device)} ({error}), and uses its built-in rules"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keep other writers out. The lock ends with its process; readers need none."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("ab")
    except OSError as error:
        advice = "set CLGEMM_CACHE_DIR to a folder that can be written"
        raise OSError(
            error.errno, f"tune cannot store in {path.parent} ({error.strerror}); {advice}"
        ) from None
    with lock:
        if sys.platform == "win32":
            msvcrt.locking(lock.fileno(), msvcrt.LK_LOCK, 1)
        else:
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def store(device: Device, new_choices: list[Choice]) -> None:
    """Add to the device's file, atomically, and put the result into effect. A damaged file is set aside."""
    path = path_of(device)
    with _locked(path):
        _write(device, path, _kept_choices(device, path) + new_choices)


def _kept_choices(device: Device, path: Path) -> list[Choice]:
    try:
        return _read(device)
    except NewerFormatError as error:
        raise ValueError(f"tune: {path} is left as it is, because {error}") from None
    except ValueError:
        path.replace(path.with_suffix(".damaged"))
        return []


def _write(device: Device, path: Path, oldest_first: list[Choice]) -> None:
    choices = sorted({choice._replace(kernel=""): choice for choice in oldest_first}.values())
    _core.set_tuning(device, list(choices))
    entries = [
        {name: value for name, value in c._asdict().items() if value or name != "weight_bits"}
        for c in choices
    ]
    document = {"version": FORMAT_VERSION, **_identity(device), "choices": entries}
    replace_files(path.parent, {path.name: (json.dumps(document, indent=2) + "\n").encode()})
