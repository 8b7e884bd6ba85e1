"""Replacing the files of a folder all together, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path


def _write_draft(draft: Path, write: Callable[[Path], object], target: Path) -> None:
    # safetensors makes its files private, so the mode is the old file's, or that of any new file.
    draft.touch()
    mode = (target if target.exists() else draft).stat().st_mode
    write(draft)
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.chmod(mode)


def replace_files(folder: Path, writers: Mapping[str, Callable[[Path], object]]) -> None:
    """Have each writer make a draft of its file, then move the drafts into `folder`, in order.

    No old file is written to, so arrays that are mapped from one stay valid. All but the last are copied,
    to be put back after a failure: the large file goes last.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
        drafts, backups = Path(scratch, "new"), Path(scratch, "old")
        drafts.mkdir()
        backups.mkdir()
        for name, write in writers.items():
            _write_draft(drafts / name, write, folder / name)
        *small, last = writers
        for name in small:
            if os.path.lexists(folder / name):
                shutil.copy2(folder / name, backups / name, follow_symlinks=False)
        try:
            for name in writers:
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
