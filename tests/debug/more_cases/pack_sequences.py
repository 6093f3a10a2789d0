import torch
import triton
import triton.language as tl

SIZES = {"batch": 5, "longest": 20, "hidden": 48}


@triton.jit
def row_starts(lengths_ptr, starts_ptr, batch, BLOCK: tl.constexpr):
    b = tl.arange(0, BLOCK)
    lengths = tl.load(lengths_ptr + b, mask=b < batch, other=0)
    tl.store(starts_ptr + b, tl.cumsum(lengths, 0) - lengths, mask=b < batch)


@triton.jit
def pack(src_ptr, lengths_ptr, starts_ptr, dst_ptr, longest, hidden, BT: tl.constexpr, BH: tl.constexpr):
    seq = tl.program_id(0).to(tl.int64)
    t = tl.program_id(1) * BT + tl.arange(0, BT)
    h = tl.arange(0, BH)
    length = tl.load(lengths_ptr + seq)
    start = tl.load(starts_ptr + seq)
    keep = (t[:, None] < length) & (h[None, :] < hidden)
    rows = tl.load(src_ptr + (seq * longest + t[:, None]) * hidden + h[None, :], mask=keep)
    tl.store(dst_ptr + (start + t[:, None]) * hidden + h[None, :], rows, mask=keep)


def make_inputs(batch, longest, hidden):
    return torch.randn(batch, longest, hidden).half(), torch.randint(1, longest + 1, (batch,))


def run(padded, lengths):
    """The sequences end to end, in a buffer of fixed size whose other rows are zero."""
    padded, lengths = padded.contiguous(), lengths.contiguous()
    batch, longest, hidden = padded.shape
    assert batch <= 65536 and hidden <= 16384
    starts = torch.empty(batch, dtype=torch.int64, device=padded.device)
    packed = padded.new_zeros(batch * longest, hidden)
    row_starts[(1,)](lengths, starts, batch, BLOCK=triton.next_power_of_2(batch))
    width = triton.next_power_of_2(hidden)
    pack[(batch, triton.cdiv(longest, 8))](padded, lengths, starts, packed, longest, hidden, BT=8, BH=width)
    return packed


def reference(padded, lengths):
    rows = padded[torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]]
    return torch.nn.functional.pad(rows, (0, 0, 0, padded.shape[0] * padded.shape[1] - len(rows)))
