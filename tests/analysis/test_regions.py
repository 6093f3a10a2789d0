import zipfile

import pytest

import kernelsight
from kernelsight.capture.merge import merge_ranks
from made_up import US, Script, training
from made_up_regions import mark, pipeline


@pytest.mark.parametrize("slice_rows", [256, 1 << 18])
def test_time_share_and_overlap_whatever_the_slices(slice_rows):
    capture = pipeline(launches=100, slice_rows=slice_rows).capture()
    assert (len(capture.manifest.slices) > 3) == (slice_rows == 256)
    multiply, load = kernelsight.summarize(capture).regions
    assert (multiply.kernel, multiply.l1, multiply.l2, multiply.count) == ("fused_kernel", "matmul", "matmul_gemm", 800)
    assert (multiply.time_ns, multiply.share, multiply.overlap) == (6000 * US, 0.6, pytest.approx(1 / 3))
    assert (load.l1, load.time_ns, load.share, load.overlap, load.mean_ns) == (None, 4000 * US, 0.4, 0.5, 40 * US)


def test_regions_on_different_sms_do_not_overlap():
    script = Script()
    script.launch("split_kernel", 100)
    mark(script, "left", 0, 100, sm=0)
    mark(script, "right", 0, 50, sm=1)
    assert [(r.share, r.overlap) for r in script.summary().regions] == [(0.5, 0), (0.25, 0)]


def test_a_kernel_on_another_stream_does_not_take_the_regions():
    script = Script()
    script.launch("marked_kernel", 100)
    script.launch("bystander_kernel", 40, stream=9)
    for start in range(0, 100, 10):
        mark(script, "tile", start, start + 10, launch=0)
    assert [(r.kernel, r.count, r.share) for r in script.summary().regions] == [("marked_kernel", 10, 1)]


def test_a_capture_without_markers_stores_no_table(tmp_path):
    training(2).capture().save(tmp_path / "plain.ksight")
    assert "regions.parquet" not in zipfile.ZipFile(tmp_path / "plain.ksight").namelist()
    table = kernelsight.load(tmp_path / "plain.ksight").table("regions")
    assert not len(table) and table.column_names == ["start", "duration", "device", "sm", "block", "warp", "name"]


def test_joined_ranks_keep_their_regions_and_names():
    ranks = [(pipeline(name, rank=rank).capture(), rank) for rank, name in enumerate(["load", "fetch"])]
    joined = merge_ranks(ranks, "job").build("job")
    found = {(joined.names[row["name"]], row["device"]) for row in joined.table("regions").to_pylist()}
    assert found == {("load", 0), ("fetch", 1), ("phase:matmul_gemm", 0), ("phase:matmul_gemm", 1)}
