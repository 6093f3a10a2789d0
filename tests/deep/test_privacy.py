"""The user's name in Inductor's cache folder stays out of a deep capture."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import kernelsight
from kernelsight.capture.privacy import masked
from kernelsight.core.chips import Kernel
from kernelsight.core.progress import silent
from kernelsight.deep.store import gathered
from kernelsight.deep.targets import Choice
from kernelsight.record.passes import Target
from kernelsight.sass import cubin
from made_up import Script

PTX = """.version 8.0
.target sm_90
.address_size 64
.file 1 "{}"
.visible .entry fused() {{
.loc 1 2 0
bar.sync 0;
ret;
}}
"""


def compiled(folder, source):
    tools = (Path(entry, "triton/backends/nvidia/bin/ptxas") for entry in sys.path)
    if not (ptxas := next(filter(Path.exists, tools), None)):
        pytest.skip("needs Triton's ptxas")
    (folder / "k.ptx").write_text(PTX.format(source))
    subprocess.run([ptxas, "-arch=sm_90", "-lineinfo", "k.ptx", "-o", "7.cubin"], cwd=folder, check=True)
    return (folder / "7.cubin").read_bytes()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"/tmp/torchinductor_jo.doe@corp/ab/c.py", line 3', '"/tmp/torchinductor_~/ab/c.py", line 3'),
        ("/home/bob/tmp/torchinductor_bob", "~/tmp/torchinductor_~"),
        (r"D:\Temp\torchinductor_bob\c.py", r"D:\Temp\torchinductor_~\c.py"),
        ("/src/torchinductor_ops.py test_torchinductor_x/a", "/src/torchinductor_ops.py test_torchinductor_x/a"),
    ],
)
def test_the_name_is_masked_in_text(text, expected):
    assert masked(text) == masked(expected) == expected


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("/tmp/torchinductor_carol/ab", "/tmp/torchinductor_~/////ab"),
        ("/tmp/torchinductor_carol", "/tmp/torchinductor_~////"),
        ("/tmp/torchinductor_j/ab", "/tmp/torchinductor_~/ab"),
        ("/tmp/torchinductor_~jo", "/tmp/torchinductor_~//"),
        ("/home/jo/torchinductor_jo/ab", "~/////////torchinductor_~/ab"),
    ],
)
def test_a_cubin_loses_the_name_and_keeps_its_length(tmp_path, folder, expected):
    data = compiled(tmp_path, f"{folder}/c.py")
    hidden = cubin.masked(data)
    assert folder.encode() in data
    assert hidden == cubin.masked(hidden) == data.replace(folder.encode(), expected.encode())


def test_sources_are_read_from_the_real_folder_and_stored_under_the_masked_one(tmp_path):
    (source := tmp_path / "torchinductor_carol" / "c.py").parent.mkdir()
    source.write_text(f"import triton\nbarrier()  # kernel path: {source}\n")
    compiled(tmp_path, source)
    script, kernel = Script(), Kernel("fused", symbol="fused")
    script.launch(kernel, 10)
    timeline = script.capture()
    deep = gathered(timeline, Choice([Target(0, kernel, 10_000)], {}, 0), {}, {}, tmp_path, silent)
    timeline.save(path := tmp_path / "run.ksight", deep=deep)

    capture, hidden = kernelsight.load(path), masked(str(source))
    assert capture.table("sources").to_pylist() == [
        {"file": hidden, "line": 2, "text": f"barrier()  # kernel path: {hidden}"}
    ]
    [code] = capture.table("code").to_pylist()
    assert hidden in code["listing"] and "carol" not in code["listing"]
    with zipfile.ZipFile(path) as archive:
        assert b"torchinductor_~" in capture.cubin(code["cubin"])
        assert [name for name in archive.namelist() if b"carol" in archive.read(name)] == []
