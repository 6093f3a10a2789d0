import torch
import triton
import triton.language as tl

SIZES = {"tokens": 9, "vocab": 300}
TEMPERATURE = 0.7


@triton.jit
def logprob(logits_ptr, chosen_ptr, out_ptr, row_stride, vocab, inv_temp, BLOCK_V: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    row_ptr = logits_ptr + token * row_stride
    peak = float("-inf")
    mass = 0.0
    for base in range(0, vocab, BLOCK_V):
        v = base + tl.arange(0, BLOCK_V)
        raw = tl.load(row_ptr + v, mask=v < vocab, other=float("-inf"))
        z = raw.to(tl.float32) * inv_temp
        higher = tl.maximum(peak, tl.max(z))
        mass = mass * tl.exp(peak - higher) + tl.sum(tl.exp(z - higher))
        peak = higher
    chosen = tl.load(chosen_ptr + token)
    picked = tl.load(row_ptr + chosen).to(tl.float32) * inv_temp
    tl.store(out_ptr + token, picked - peak - tl.log(mass))


def make_inputs(tokens, vocab):
    return (2 * torch.randn(tokens, vocab)).bfloat16(), torch.randint(vocab, (tokens,))


def run(logits, chosen):
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    tokens, vocab = logits.shape
    out = torch.empty(tokens, dtype=torch.float32, device=logits.device)
    logprob[(tokens,)](logits, chosen.contiguous(), out, logits.stride(0), vocab, 1 / TEMPERATURE, BLOCK_V=128)
    return out


def reference(logits, chosen):
    return (logits.float() / TEMPERATURE).log_softmax(-1).gather(1, chosen[:, None])[:, 0]
