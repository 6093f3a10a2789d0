import pytest

from kernelsight.sass.listing import SourceLine, parse_listing
from kernelsight.sass.sources import is_library, read_lines, user_line
from sass.samples import FIXTURES, PRODUCTS, REVERSE, SOURCE, by_name, listed, text_of


def test_an_intrinsic_is_charged_to_the_users_innermost_line():
    at = {each.opcode: each for each in listed("sm_90.lines.txt")[PRODUCTS].instructions}
    assert [user_line(at[opcode]) for opcode in ("SHFL", "REDG")] == [SourceLine(SOURCE, 2), SourceLine(SOURCE, 12)]
    assert user_line(listed("sm_120.nvdisasm.txt")[PRODUCTS].instructions[0]) is None


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("/usr/local/cuda-13.0/bin/../targets/x86_64-linux/include/mma.h", True),
        (r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.4\include\mma.h", True),
        ("~/env/site-packages/triton/language/standard.py", True),
        ("~/cuda/project/include/kernel.cuh", False),
    ],
)
def test_libraries_are_told_from_the_users_files(file, expected):
    assert is_library(file) is expected


@pytest.mark.parametrize(("name", "is_read"), [("kernels.cu", True), ("notes.txt", False)])
def test_only_the_kernels_own_lines_are_read_and_only_from_source_files(tmp_path, name, is_read):
    path = tmp_path / name
    path.write_bytes((FIXTURES / "kernels.cu").read_bytes())
    function = by_name(parse_listing(text_of("sm_90.lines.txt").replace(SOURCE, str(path))))[REVERSE]
    lines = dict(enumerate(path.read_text().splitlines()[15:21], 16))
    assert read_lines([function]) == ({str(path): lines} if is_read else {})
    path.unlink()
    assert read_lines([function]) == {}
