import torch
import triton
import triton.language as tl

SIZES = {"rows": 14, "cols": 90}


@triton.jit
def csr_matvec(starts_ptr, index_ptr, values_ptr, x_ptr, y_ptr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    begin = tl.load(starts_ptr + row)
    end = tl.load(starts_ptr + row + 1)
    total = 0.0
    for at in range(begin, end, BLOCK):
        offs = at + tl.arange(0, BLOCK)
        present = offs < end
        col = tl.load(index_ptr + offs, mask=present, other=0)
        value = tl.load(values_ptr + offs, mask=present, other=0.0)
        x = tl.load(x_ptr + col, mask=present, other=0.0)
        total += tl.sum(value * x)
    tl.store(y_ptr + row, total)


def make_inputs(rows, cols):
    pattern = torch.rand(rows, cols) < 0.4
    pattern[1::5] = False
    pattern[0, 0] = True
    starts = torch.nn.functional.pad(pattern.sum(1).cumsum(0), (1, 0))
    index = pattern.nonzero()[:, 1].contiguous()
    return starts, index, torch.randn(len(index)), torch.randn(cols)


def run(starts, index, values, x):
    starts, index, values, x = (t.contiguous() for t in (starts, index, values, x))
    rows = len(starts) - 1
    y = x.new_empty(rows)
    csr_matvec[(rows,)](starts, index, values, x, y, BLOCK=16)
    return y


def reference(starts, index, values, x):
    owner = torch.repeat_interleave(starts.diff())
    return x.new_zeros(len(starts) - 1).index_add(0, owner, values * x[index])
