from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from kernelsight.optimize.generate import Strategy  # noqa: E402
from made_up_gemms import assert_suits_hopper, case  # noqa: E402

FLASH = Strategy(fuse_attention=True)
CALL = "return F.scaled_dot_product_attention(q, k, v, {})"
FUTURE = "torch.ones(70, 70, dtype=torch.bool, device=q.device).triu(1)"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("options", "dtype", "q", "k", "v"),
    [
        ("", torch.float32, (2, 2, 37, 24), (2, 2, 150, 24), (2, 2, 150, 40)),
        ("is_causal=True", torch.float32, (1, 2, 261, 13), (1, 2, 261, 13), (1, 2, 261, 13)),
        ("is_causal=True, scale=0.7", torch.float16, (2, 270, 80), (2, 140, 80), (2, 140, 80)),
        ("is_causal=True", torch.float32, (70, 16), (200, 16), (200, 16)),
        ("enable_gqa=True", torch.bfloat16, (2, 4, 9, 32), (2, 2, 256, 32), (2, 2, 256, 32)),
    ],
)
def test_the_call_matches_torch(tmp_path, device, options, dtype, q, k, v):
    assert "Flash attention" in case(tmp_path, CALL.format(options), dtype=dtype, q=q, k=k, v=v).check(FLASH, device)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_large_scores_keep_their_precision_in_fp32(tmp_path, device):
    attention = case(tmp_path, CALL.format(""), **dict.fromkeys("qkv", (2, 2, 70, 64)))
    assert "Flash attention" in attention.check(FLASH, device, change=lambda inputs: [8 * each for each in inputs])


@pytest.mark.parametrize(
    ("scores", "kind"),
    [
        ("q @ k.transpose(-2, -1) / 4", "unmasked"),
        (f"(q @ k.mT * 0.3).masked_fill({FUTURE}, float('-inf'))", "causal"),
        ("(q * 0.3) @ k.mT + torch.full((70, 70), -1e9).triu(1)", "causal"),
        (f"(q @ k.mT * 0.3).masked_fill({FUTURE}.triu(2), float('-inf'))", "masked"),
        (f"(q @ k.mT * 0.3).masked_fill({FUTURE}, -2.0)", "masked"),
        ("(q @ k.mT * 0.3).masked_fill(m > 1, torch.finfo(torch.float32).min)", "masked"),
        ("q @ k.mT * 0.3 + m", "masked"),
    ],
)
def test_attention_is_found_when_written_out(tmp_path, scores, kind):
    shapes = dict.fromkeys("qkv", (2, 2, 70, 16))
    attention = case(tmp_path, f"return F.softmax({scores}, dim=-1) @ v", **shapes, m=(2, 1, 1, 70))
    assert f"Flash attention ({kind}," in attention.check(FLASH)
    fused = attention.source.partition("def fused_forward")[2].partition("def plain_forward")[0]
    assert ("triu" in fused) == ("triu" in scores and kind != "causal")


@pytest.mark.parametrize(
    "body",
    [CALL.format("attn_mask=m > 0"), "return (q @ k.mT).masked_fill(m <= 0, float('-inf')).softmax(-1) @ v"],
    ids=["zeros", "nan"],
)
def test_a_mask_may_hide_whole_blocks_and_whole_rows(tmp_path, body):
    def hidden(inputs):
        inputs[3][:, :128], inputs[3][3] = -1, -1
        return inputs

    attention = case(tmp_path, body, q=(2, 9, 8), k=(2, 150, 8), v=(2, 150, 8), m=(9, 150))
    assert "(masked" in attention.check(FLASH, change=hidden)


def test_heads_are_read_in_place_from_one_projection(tmp_path):
    body = (
        "q, k, v = self.qkv(x).view(2, 33, 3, 4, 8).permute(2, 0, 3, 1, 4); "
        "return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(2, 33, 32) + x"
    )
    notes = case(tmp_path, body, "self.qkv = nn.Linear(32, 96)", x=(2, 33, 32)).check(replace(FLASH, fuse_gemm=True))
    assert "Flash attention" in notes and "Triton GEMM" in notes


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("return (q @ k.mT / 4).softmax(-2) @ v", 16),
        ("p = (q @ k.mT / 4).softmax(-1); return p @ v + p", 16),
        ("return v @ (q @ k.mT / 4).softmax(-1)", 16),
        (CALL.format(""), 136),
    ],
)
def test_what_only_resembles_attention_or_is_too_wide_is_declined(tmp_path, body, size):
    assert "Flash" not in case(tmp_path, body, **dict.fromkeys("qkv", (2, 16, size))).check(FLASH)


@pytest.mark.parametrize(("dtype", "size"), [(torch.bfloat16, 128), (torch.float32, 64)])
def test_the_largest_tile_suits_hopper(tmp_path, dtype, size):
    attention = case(tmp_path, CALL.format("is_causal=True"), dtype=dtype, **dict.fromkeys("qkv", (4, 16, 4096, size)))
    assert_suits_hopper(attention.launches(FLASH)[0])
