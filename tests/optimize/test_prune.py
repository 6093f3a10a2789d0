import csv
from pathlib import Path
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from kernelsight.optimize import prune  # noqa: E402
from kernelsight.optimize.prune import gemm_pruner  # noqa: E402
from kernelsight.problem.files import load_module  # noqa: E402
from kernelsight.toolchain.triton_compile import recording  # noqa: E402

COMPILED = Path(__file__).parents[1] / "fixtures/pruning-sm90.csv"
FITTED = 80


def config(m, n, k, warps=4, stages=3):
    return triton.Config({"BM": m, "BN": n, "BK": k}, warps, stages)


@pytest.fixture
def on(monkeypatch):
    def on(backend, arch):
        target = SimpleNamespace(backend=backend, arch=arch, warp_size=32)
        monkeypatch.setattr(triton.runtime.driver, "_active", SimpleNamespace(get_current_target=lambda: target))

    on("cuda", 90)
    return on


def test_against_the_compiler_on_configurations_it_was_not_fitted_on(on):
    removed = {True: [], False: []}
    for row in list(csv.DictReader(COMPILED.read_text().splitlines()))[FITTED:]:
        tried = config(*(int(row[name]) for name in ("bm", "bn", "bk", "warps", "stages")))
        x = torch.empty(1, dtype=torch.float16 if row["precision"] == "fp16" else torch.float32)
        kept = gemm_pruner(split=row["precision"] == "bf16x3")([tried, config(16, 16, 16)], {"n": 1, "x": x})
        good = row["spill_bytes"] == "0" and int(row["shared_bytes"]) <= 227 * 1024
        removed[good].append(len(kept) == 1)
    assert len(removed[True]) + len(removed[False]) >= 100
    assert sum(removed[False]) >= 0.9 * len(removed[False])
    assert sum(removed[True]) <= 0.1 * len(removed[True])


@pytest.mark.parametrize("target", [("cuda", 90), ("xpu", {})])
def test_never_empty(on, target):
    on(*target)
    configs = [config(512, 512, 64), config(256, 256, 64), config(512, 256, 64)]
    assert gemm_pruner()(configs, {}) == [configs[1]]


@pytest.mark.parametrize("target", [("cuda", 80), ("hip", "gfx942")])
def test_other_backends_are_left_alone(on, target):
    on(*target)
    configs = [config(512, 512, 64), config(32, 32, 32)]
    assert gemm_pruner()(configs, {}) == configs


def test_xpu_counts_accumulators_weights_and_stages(on):
    on("xpu", {})
    small, large = config(32, 32, 32), config(256, 256, 64, warps=32, stages=4)
    assert gemm_pruner()([small, large], {}) == [small, large]  # 192 registers, of 210
    assert gemm_pruner(accumulators=2)([small, large], {}) == [small]
    assert gemm_pruner(weight_tiles=2)([small, large], {}) == [small]
    assert gemm_pruner(accumulators=2, weight_tiles=2, pipelined=False)([small, large], {}) == [small, large]


def test_sizes_come_from_the_launch_too_and_unknown_ones_prune_nothing(on):
    configs = [triton.Config({"ROWS": rows}) for rows in (64, 256)]
    assert gemm_pruner(("ROWS", "COLS", "STEP"))(configs, {"COLS": 256}, STEP=32) == configs[:1]
    assert gemm_pruner()(configs, {}) == configs


def test_a_descriptor_gives_its_element_size(on):
    configs = [config(32, 32, 32), config(128, 128, 128, warps=8)]
    for dtype, count in ((torch.float16, 2), (torch.float32, 1)):
        assert len(gemm_pruner()(configs, {"x": SimpleNamespace(base=torch.empty(1, dtype=dtype))})) == count


def test_pasted_into_a_file_it_serves_the_autotuner(tmp_path):
    source = Path(prune.__file__).read_text()
    assert "kernelsight" not in source
    (tmp_path / "pasted.py").write_text(f"""{source}
import triton.language as tl
@triton.autotune([triton.Config(dict(BLOCK_M=n, BLOCK_N=n, BLOCK_K=32)) for n in (64, 256)], [],
                 prune_configs_by=dict(early_config_prune=gemm_pruner()))
@triton.jit
def gemm(x, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    pass
""")
    with recording() as launches:
        load_module(tmp_path / "pasted.py").gemm[1,](torch.empty(1))
    assert [launch.config["BLOCK_M"] for launch in launches] == [64]
