"""Replacing the files of a folder all together, or not at all."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# A file's bytes, or a function that writes them to a path. It must raise for a write that falls short, as
# Python's own files do and ndarray.tofile does not.
Writer = bytes | Callable[[Path], object]

_PREFIX = ".clgemm-draft-"
# Held by the process that a scratch folder belongs to. On Windows, an open file cannot be deleted.
_LOCK = "lock"


def _clear_abandoned(folder: Path) -> None:
    for scratch in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if sys.platform == "win32":
                (scratch / _LOCK).unlink()
                shutil.rmtree(scratch)
            elif not scratch.is_symlink():
                with (scratch / _LOCK).open("ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(scratch)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Make a folder that other processes leave alone for as long as this one lives."""
    while True:
        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=folder, ignore_cleanup_errors=True) as name:
            # Until it is locked, another process may take it for abandoned.
            try:
                lock = Path(name, _LOCK).open("ab")  # noqa: SIM115
            except FileNotFoundError:
                continue
            with lock:
                if sys.platform != "win32":
                    # Where a file system has no locks, nothing is cleared either.
                    with suppress(OSError):
                        fcntl.flock(lock, fcntl.LOCK_EX)
                if Path(name, _LOCK).exists():
                    yield Path(name)
                    return


def _write_draft(draft: Path, writer: Writer, target: Path) -> None:
    # safetensors makes its files private, so the mode is the old file's, or that of any new file.
    draft.parent.mkdir(exist_ok=True)
    draft.touch()
    mode = (target if target.exists() else draft).stat().st_mode
    if isinstance(writer, bytes):
        draft.write_bytes(writer)
    else:
        writer(draft)
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.chmod(mode)


def replace_files(
    folder: Path, writers: Mapping[str, Writer], check: Callable[[Path], object] | None = None
) -> None:
    """Draft each named file, give `check` the drafts' folder, then move the drafts into `folder`, in order.

    No old file is written to, so arrays that are mapped from one stay valid. All but the last are copied,
    to be put back after a failure: the large file goes last. Drafts that a killed process left are deleted.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(folder)
    with _scratch(folder) as scratch:
        drafts, backups = scratch / "new", scratch / "old"
        drafts.mkdir()
        backups.mkdir()
        for name, writer in writers.items():
            _write_draft(drafts / name, writer, folder / name)
        if check:
            check(drafts)
        *small, last = writers
        for name in small:
            if os.path.lexists(folder / name):
                (backups / name).parent.mkdir(exist_ok=True)
                shutil.copy2(folder / name, backups / name, follow_symlinks=False)
        try:
            for name in writers:
                (folder / name).parent.mkdir(exist_ok=True)
                os.replace(drafts / name, folder / name)
        finally:
            if (drafts / last).exists():
                for name in small:
                    if (drafts / name).exists():
                        continue
                    if os.path.lexists(backups / name):
                        os.replace(backups / name, folder / name)
                    else:
                        (folder / name).unlink()
