import torch
import triton
import triton.language as tl

SIZES = {"edges": 14, "nodes": 5, "features": 24}


@triton.jit
def scatter_sum(messages, targets, out, features, BLOCK: tl.constexpr):
    edge = tl.program_id(0).to(tl.int64)
    f = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = f < features
    node = tl.load(targets + edge)
    message = tl.load(messages + edge * features + f, mask=mask, other=0.0)
    destination = out + node * features + f
    tl.atomic_add(destination, message, mask=mask)


def make_inputs(edges, nodes, features):
    return torch.randn(nodes, features), torch.randn(edges, features), torch.randint(nodes, (edges,))


def run(state, messages, targets):
    edges, features = messages.shape
    out = state.contiguous().clone()
    grid = (edges, triton.cdiv(features, 32))
    scatter_sum[grid](messages.contiguous(), targets.contiguous(), out, features, BLOCK=32)
    return out


def reference(state, messages, targets):
    return state.index_add(0, targets, messages)
