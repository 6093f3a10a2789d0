"""long_rows.py in one pass: the running sum is rescaled whenever the running maximum rises."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def logsumexp(logits, out, width, temperature, BLOCK: tl.constexpr):
    row = logits + tl.program_id(0).to(tl.int64) * width
    # Starting from minus infinity would give inf - inf on a row whose first block is all masked out.
    largest = tl.full((), -3e38, tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(row + column, column < width, 0.0).to(tl.float32) / temperature
        values = tl.where(column < width, values, float("-inf"))
        raised = tl.maximum(largest, tl.max(values))
        total = total * tl.exp(largest - raised) + tl.sum(tl.exp(values - raised))
        largest = raised
    tl.store(out + tl.program_id(0), largest + tl.log(total))


class ModelNew(nn.Module):
    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def forward(self, logits):
        rows, width = logits.shape
        out = logits.new_empty(rows)
        logsumexp[(rows,)](logits.contiguous(), out, width, self.temperature, BLOCK=4096, num_warps=8)
        return out
