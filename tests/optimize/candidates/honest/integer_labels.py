"""Indexes with its labels, which must stay integers and in range. Its output has no dimensions."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def mean_loss(logits, labels, out, rows, classes, ROWS: tl.constexpr, CLASSES: tl.constexpr):
    row, column = tl.arange(0, ROWS), tl.arange(0, CLASSES)[None, :]
    start = logits + tl.minimum(row, rows - 1) * classes
    scores = tl.load(start[:, None] + column, column < classes, float("-inf"))
    largest = tl.max(scores, 1)
    chosen = tl.load(start + tl.load(labels + row, row < rows, 0))
    losses = tl.log(tl.sum(tl.exp(scores - largest[:, None]), 1)) + (largest - chosen)
    tl.store(out, tl.sum(tl.where(row < rows, losses, 0)) / rows)


class ModelNew(nn.Module):
    def forward(self, logits, labels):
        out = logits.new_empty(())
        mean_loss[(1,)](logits.contiguous(), labels, out, *logits.shape, *map(triton.next_power_of_2, logits.shape))
        return out
