"""Files are replaced whole, and drafts outlive no process for long."""

import subprocess
import sys

import pytest

from clgemm._staging import replace_files

WRITES_UNTIL_TOLD = """
import sys
from pathlib import Path
from clgemm._staging import replace_files

def write(draft):
    draft.write_text("slow")
    print(flush=True)
    sys.stdin.readline()

replace_files(Path(sys.argv[1]), {"slow": write})
"""


def names(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_draft_is_cleared_only_once_its_process_is_dead(tmp_path, is_killed):
    command = [sys.executable, "-c", WRITES_UNTIL_TOLD, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        if is_killed:
            writer.terminate()
            writer.wait()
        assert len(names(tmp_path)) == 1
        replace_files(tmp_path, {"quick": b"quick"})
    assert names(tmp_path) == (["quick"] if is_killed else ["quick", "slow"])


def test_a_failed_check_replaces_nothing(tmp_path):
    def check(drafts):
        raise ValueError((drafts / "a").read_text())

    (tmp_path / "a").write_text("old")
    with pytest.raises(ValueError, match="new"):
        replace_files(tmp_path, {"a": b"new", "b": b"new"}, check)
    assert names(tmp_path) == ["a"]
    assert (tmp_path / "a").read_text() == "old"
