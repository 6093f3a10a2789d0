import torch
import triton
import triton.language as tl

SIZES = {"requests": 5, "vocabulary": 300}


@triton.jit
def greedy(logits, chosen, vocabulary, stride_request, stride_word, BLOCK: tl.constexpr):
    request = tl.program_id(0).to(tl.int64)
    base = logits + request * stride_request
    best = float("-inf")
    best_word = 0
    for start in range(0, vocabulary, BLOCK):
        words = start + tl.arange(0, BLOCK)
        values = tl.load(base + words * stride_word, mask=words < vocabulary, other=float("-inf"))
        top, where = tl.max(values, axis=0, return_indices=True)
        best_word = tl.where(top > best, start + where, best_word)
        best = tl.maximum(best, top)
    tl.store(chosen + request, best_word)


def make_inputs(requests, vocabulary):
    return (torch.randn(requests, vocabulary),)


def run(logits):
    requests, vocabulary = logits.shape
    chosen = torch.empty(requests, dtype=torch.int64, device=logits.device)
    greedy[(requests,)](logits, chosen, vocabulary, *logits.stride(), BLOCK=128)
    return chosen


def reference(logits):
    return logits.argmax(-1)
