import torch
import triton
import triton.language as tl

SIZES = {"tokens": 6, "classes": 128}


@triton.jit
def cross_entropy(logits_ptr, labels_ptr, loss_ptr, classes, stride_token, IGNORE: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    label = tl.load(labels_ptr + token)
    if label == IGNORE:
        tl.store(loss_ptr + token, 0.0)
        return
    row_ptr = logits_ptr + token * stride_token
    peak = float("-inf")
    total = 0.0
    for start in range(0, classes, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        chunk = tl.load(row_ptr + offs, mask=offs < classes, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(chunk))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(chunk - new_peak))
        peak = new_peak
    picked = tl.load(row_ptr + label)
    tl.store(loss_ptr + token, peak - picked + tl.log(total))


def make_inputs(tokens, classes):
    labels = torch.randint(classes, (tokens,))
    labels[1::3] = -100
    return torch.randn(tokens, classes), labels


def run(logits, labels):
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    tokens, classes = logits.shape
    loss = torch.empty(tokens, dtype=logits.dtype, device=logits.device)
    cross_entropy[(tokens,)](logits, labels.contiguous(), loss, classes, logits.stride(0), IGNORE=-100, BLOCK=64)
    return loss


def reference(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")
