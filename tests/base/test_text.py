import gzip
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.base.errors import DamagedError, InputError, TooLargeError
from netmon.base.text import natural_key, open_text, read_text, to_text, unpack

TEXT = "# gpü01\nsecond line\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_joined_files_give_the_same_text_however_they_were_saved(tmp_path, encoding, newline, pack):
    data = pack(TEXT.replace("\n", newline).encode(encoding)) * 2
    (path := tmp_path / "file").write_bytes(data)
    with open_text(path) as lines:
        assert list(lines) == TEXT.splitlines(keepends=True) * 2
    assert to_text(data) == read_text(path) == TEXT * 2


@given(st.lists(st.tuples(st.binary(), st.integers(0, 9)), min_size=1, max_size=4))
def test_joined_and_padded_gzip_files_are_one(files):
    whole = b"".join(data for data, _ in files)
    assert unpack(b"".join(gzip.compress(data) + bytes(padding) for data, padding in files), len(whole)) == whole


@pytest.mark.parametrize(
    ("data", "error"),
    [
        pytest.param(bytes(101), TooLargeError, id="large"),
        pytest.param(gzip.compress(bytes(1 << 20))[:-8] + bytes(8), TooLargeError, id="stops before the checksum"),
        pytest.param(gzip.compress(b"") * 10_001, TooLargeError, id="many files"),
        pytest.param(gzip.compress(b"{}")[:-4], DamagedError, id="cut"),
        pytest.param(gzip.compress(b"{}")[:-8] + bytes(8), DamagedError, id="checksum"),
        pytest.param(gzip.compress(b"{}")[:10] + b"\xff" * 20, DamagedError, id="not deflate"),
    ],
)
def test_too_large_and_damaged_are_told_apart(data, error):
    with pytest.raises(error):
        unpack(data, 100)


def test_an_error_names_the_file(tmp_path):
    with pytest.raises(InputError, match="missing: No such file"):
        read_text(tmp_path / "missing")
    (path := tmp_path / "cut").write_bytes(gzip.compress(TEXT.encode())[:-4])
    with pytest.raises(DamagedError, match="cut: the gzip data"), open_text(path) as lines:
        list(lines)


def test_a_stream_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "file").write_bytes(gzip.compress((b"x" * 1023 + b"\n") * 1024) * 16)
    tracemalloc.start()
    with open_text(path) as lines:
        count = sum(1 for _ in lines)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak_bytes < 2 << 20) == (16 * 1024, True)


def test_numbers_in_names_sort_by_value():
    assert sorted(["mlx5_10", "mlx5_2", "ib0"], key=natural_key) == ["ib0", "mlx5_2", "mlx5_10"]
