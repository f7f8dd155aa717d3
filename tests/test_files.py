import errno
import fcntl
import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import claim

# The forked worker outlives its parent, until its input is closed.
HOLDER = """
import os, pathlib, sys
from gmiou_mmrotate.files import claim
with claim(pathlib.Path(sys.argv[1])):
    if not os.fork():
        print("claimed", flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def refused(folder):
    try:
        with claim(folder):
            return False
    except GmiouError as error:
        assert str(folder) in str(error)
        return True


def test_a_claim_holds_for_its_folder_alone_and_leaves_nothing(tmp_path):
    folder = tmp_path / "new" / "out"
    (tmp_path / "link").symlink_to(folder)
    with pytest.raises(KeyboardInterrupt), claim(folder):
        assert refused(folder) and refused(folder) and refused(tmp_path / "link")
        assert not refused(folder / "test") and not refused(folder.parent)
        raise KeyboardInterrupt
    assert not refused(folder)
    assert [path.name for path in folder.rglob("*")] == ["test"]


def test_a_claim_ends_with_its_process_though_a_forked_worker_lives_on(tmp_path):
    command = [sys.executable, "-c", HOLDER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"claimed\n"
        assert refused(tmp_path)
        holder.kill()
        assert holder.wait() == -signal.SIGKILL
        assert not refused(tmp_path)


def test_a_file_system_without_locks_can_be_written_to(tmp_path, monkeypatch):
    unsupported = OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=unsupported))
    assert not refused(tmp_path)
