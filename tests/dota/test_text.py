import os

import pytest

from gmiou_mmrotate.dota.text import read_lines
from gmiou_mmrotate.errors import GmiouError


def test_any_line_end_and_a_bom(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("\ufeffé\r\nb\rc\n".encode())
    assert read_lines(path, 3) == ["é", "b", "c", ""]
    with pytest.raises(GmiouError, match="limit of 2 lines"):
        read_lines(path, 2)


def test_a_huge_file_is_refused_unread(tmp_path):
    (path := tmp_path / "a.txt").touch()
    os.truncate(path, 10**11)
    with pytest.raises(GmiouError, match="limit of 150,000,000 bytes"):
        read_lines(path, 10**6)
