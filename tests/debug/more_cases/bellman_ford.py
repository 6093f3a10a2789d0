import torch
import triton
import triton.language as tl

SIZES = {"nodes": 72}
ROUNDS = 2


@triton.jit
def relax(weights, dist_in, dist_out, n, BV: tl.constexpr, BU: tl.constexpr):
    v = tl.program_id(0) * BV + tl.arange(0, BV)
    best = tl.load(dist_in + v, mask=v < n, other=0.0)
    for first in range(0, n, BU):
        u = first + tl.arange(0, BU)
        so_far = tl.load(dist_in + u, mask=u < n, other=0.0)
        edge_ok = (u[:, None] < n) & (v[None, :] < n)
        edge = tl.load(weights + u[:, None].to(tl.int64) * n + v[None, :], mask=edge_ok, other=float("inf"))
        best = tl.minimum(best, tl.min(so_far[:, None] + edge, axis=0))
    tl.store(dist_out + v, best, mask=v < n)


def make_inputs(nodes):
    return torch.rand(nodes, nodes) * 10, torch.rand(nodes) * 100


def run(weights, start):
    weights = weights.contiguous()
    n = len(start)
    dist = start.clone(memory_format=torch.contiguous_format)
    spare = torch.empty_like(dist)
    for _ in range(ROUNDS):
        relax[(triton.cdiv(n, 16),)](weights, dist, spare, n, BV=16, BU=32)
        dist, spare = spare, dist
    return dist


def reference(weights, start):
    dist = start
    for _ in range(ROUNDS):
        dist = torch.minimum(dist, (dist[:, None] + weights).amin(0))
    return dist
