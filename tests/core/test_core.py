import pytest

from kernelsight.core import taxonomy, units
from kernelsight.core.channels import channels_among
from kernelsight.core.chips import Kernel
from kernelsight.core.errors import InputError
from kernelsight.core.files import replacing
from made_up import H100


def test_the_taxonomy_has_the_datasets_ids():
    assert (len(taxonomy.L1), len(taxonomy.L2)) == (12, 73)
    firsts = {0: "matmul_bmm", 3: "conv_conv1d_standard", 11: "activation_elu", 26: "normalization_batchnorm"}
    firsts |= {34: "softmax_log_softmax", 37: "pooling_avg_pool", 40: "reduction_argmax", 50: "loss_cross_entropy"}
    firsts |= {
        49: "attention_scaled_dot_product",
        56: "elementwise_add",
        66: "memory_movement_copy",
        71: "other_dropout",
    }
    assert {number: taxonomy.L2[number] for number in firsts} == firsts
    assert [taxonomy.L2_PARENT[firsts[number]] for number in sorted(firsts)] == list(taxonomy.L1)


@pytest.mark.parametrize(
    ("text", "ns"), [("2us", 2000), ("1.5", 1_500_000_000), ("10m", 600 * 10**9), (" 4 \u00b5s", 4000)]
)
def test_durations_are_parsed(text, ns):
    assert units.parse_duration(text) == ns


@pytest.mark.parametrize("text", ["", "-1s", "1,5s", "5 weeks", "nan", "1e400"])
def test_other_text_is_no_duration(text):
    with pytest.raises(InputError):
        units.parse_duration(text)


def test_durations_have_three_digits():
    assert [units.duration(ns) for ns in (12, 999_600, 35_696_956, -2500)] == [
        "12 ns",
        "1.00 ms",
        "35.7 ms",
        "-2.50 us",
    ]


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks"),
    [
        (1024, 32, 0, 2),
        (32, 16, 0, 32),
        (256, 128, 0, 2),
        (128, 72, 0, 7),
        (384, 168, 200_000, 1),
        (128, 32, 48 << 10, 4),
    ],
)
def test_resident_blocks(threads, registers, shared, blocks):
    assert H100.resident_blocks(Kernel("k", (1, 1, 1), (threads, 1, 1), registers, shared)) == blocks


def test_each_channel_takes_its_best_share_of_peak():
    metrics = {
        "TPC.TriageCompute.sm__cycles_active.avg.pct_of_peak_sustained_elapsed": 1.0,
        "dram__bytes_read.sum.pct_of_peak_sustained_elapsed": 2.0,
        "dram__bytes_write.sum": 3.0,
        "sm__inst_executed_pipe_fma.avg.pct_of_peak_sustained_active": 4.0,
        "sm__inst_executed_pipe_fma.avg.pct_of_peak_sustained_elapsed": 5.0,
        "Speed Of Light: Duration": 6.0,
    }
    assert channels_among(metrics) == {"sm_active": 1, "dram_read": 2, "fma": 5}


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path, overwrite=True) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("out", "old")]
