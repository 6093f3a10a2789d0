import io
import pickle
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from kernelsight.core.errors import InputError
from kernelsight.corpus import npz
from kernelsight.corpus.npz import read_npz


def objects(*items):
    array = np.empty(len(items), object)
    for at, item in enumerate(items):
        array[at] = item
    return array


def holding(folder, body, shape=(1,), descr="|O"):
    member = io.BytesIO()
    npy.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        archive.writestr("a.npy", member.getvalue() + body)
    return folder / "a.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_it_reads_what_numpy_reads(tmp_path, save):
    matrix = np.arange(6.0).reshape(2, 3)
    plain = {"f": matrix.T, "scalar": np.uint8(1), "text": np.array(["é", "bc"]), "none": np.zeros((0, 2))}
    names = objects("a", np.str_("é"), np.str_(""), np.int64(7), None, 1.5).reshape(2, 3).T
    nested = objects(matrix.T, matrix.astype(">i4"), ["a.cu", "b.cu"], objects("x", objects("y")))
    save(tmp_path / "a.npz", **plain, names=names, nested=nested)
    read = read_npz(tmp_path / "a.npz")
    for key, array in {**plain, "names": names}.items():
        np.testing.assert_array_equal(read[key], array, strict=True)
    assert np.array_equal(read["nested"][0], matrix.T) and np.array_equal(read["nested"][1], matrix)
    assert (read["nested"][2], read["nested"][3][1][0]) == (["a.cu", "b.cu"], "y")


@pytest.mark.parametrize("module", [b"numpy.core.", b"numpy._core."])
def test_both_of_numpys_module_names(tmp_path, module):
    body = pickle.dumps(objects("a"), 3).replace(b"numpy._core.", b"numpy.core.").replace(b"numpy.core.", module)
    assert module in body
    assert read_npz(holding(tmp_path, body))["a"].tolist() == ["a"]


def test_a_pickle_runs_nothing(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "a.npz", a=objects(Touch()))
    with pytest.raises(InputError, match=r"asks for _?io\.open"):
        read_npz(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()


def test_a_pickle_cannot_loop_or_multiply(tmp_path):
    loop, shared = [], []
    loop.append(loop)
    with pytest.raises(InputError, match="nests"):
        read_npz(holding(tmp_path, pickle.dumps(objects(loop), 3)))
    for _ in range(5):
        shared = [shared] * 1000
    read = read_npz(holding(tmp_path, pickle.dumps(objects(shared), 3)))["a"][0]
    assert read[0] is read[999]


@pytest.mark.parametrize(
    ("body", "shape", "descr"),
    [
        (b"", (10**12,), "<f8"),
        (pickle.dumps(objects("a"), 3), (2,), "|O"),
        (pickle.dumps("a", 3), (1,), "|O"),
        (b"\x80\x03Nr\xff\xff\xff\x7f.", (1,), "|O"),
        (b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"), (1,), "|O"),
    ],
    ids=["shape", "other shape", "no array", "memo", "length"],
)
def test_claims_are_not_believed(tmp_path, body, shape, descr):
    with pytest.raises(InputError, match="safely"):
        read_npz(holding(tmp_path, body, shape, descr))


def test_a_damaged_pickle_gives_an_array_or_a_message(tmp_path):
    body, refused = pickle.dumps(objects("a", np.arange(2), np.float32(1)), 3), 0
    for at in range(len(body)):
        try:
            read_npz(holding(tmp_path, body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :], (3,)))
        except InputError:
            refused += 1
    assert refused > len(body) / 2


def test_missing_foreign_and_oversized_files(tmp_path, monkeypatch):
    (tmp_path / "text.npz").write_text("hello")
    np.savez_compressed(tmp_path / "large.npz", a=np.zeros(1000))
    monkeypatch.setattr(npz, "MAX_BYTES", 1000)
    for name, message in {"none": "No such file", "text": "not a zip", "large": "unpacks to more"}.items():
        with pytest.raises(InputError, match=message):
            read_npz(tmp_path / f"{name}.npz")
