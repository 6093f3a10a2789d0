import torch
import triton
import triton.language as tl

SIZES = {"sequences": 6, "longest": 45, "hidden": 40}


@triton.jit
def pool(states, bounds, pooled, hidden, BLOCK_T: tl.constexpr, BLOCK_H: tl.constexpr):
    sequence = tl.program_id(0).to(tl.int64)
    h = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)
    begin = tl.load(bounds + sequence)
    end = tl.load(bounds + sequence + 1)
    total = tl.zeros((BLOCK_H,), tl.float32)
    for t0 in range(begin, end, BLOCK_T):
        t = t0 + tl.arange(0, BLOCK_T).to(tl.int64)
        mask = (t[:, None] < end) & (h[None, :] < hidden)
        block = tl.load(states + t[:, None] * hidden + h[None, :], mask=mask, other=0.0)
        total += tl.sum(block.to(tl.float32), axis=0)
    length = tl.maximum(end - begin, 1).to(tl.float32)
    tl.store(pooled + sequence * hidden + h, total / tl.sqrt(length), mask=h < hidden)


def make_inputs(sequences, longest, hidden):
    lengths = torch.randint(1, longest + 1, (sequences,))
    lengths[0] = longest
    return torch.randn(int(lengths.sum()), hidden).half(), lengths


def run(states, lengths):
    states = states.contiguous()
    sequences, hidden = len(lengths), states.shape[1]
    bounds = torch.zeros(sequences + 1, dtype=torch.int64, device=states.device)
    bounds[1:] = lengths.cumsum(0)
    pooled = torch.empty(sequences, hidden, dtype=torch.float32, device=states.device)
    pool[(sequences, triton.cdiv(hidden, 32))](states, bounds, pooled, hidden, BLOCK_T=16, BLOCK_H=32)
    return pooled


def reference(states, lengths):
    return torch.stack([part.sum(0) / max(len(part), 1) ** 0.5 for part in states.float().split(lengths.tolist())])
