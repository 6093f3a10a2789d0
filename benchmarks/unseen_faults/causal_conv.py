import torch
import triton
import triton.language as tl

SIZES = {"channels": 4, "length": 100}
WIDTH = 4


@triton.jit
def causal_conv(x_ptr, w_ptr, y_ptr, length, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    channel = tl.program_id(0).to(tl.int64)
    t = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK,), tl.float32)
    for tap in tl.static_range(WIDTH):
        source = t - (WIDTH - 1) + tap
        valid = (source >= 0) & (source < length)
        x = tl.load(x_ptr + channel * length + source, mask=valid, other=0.0)
        acc += x * tl.load(w_ptr + channel * WIDTH + tap)
    tl.store(y_ptr + channel * length + t, acc, mask=t < length)


def make_inputs(channels, length):
    return torch.randn(channels, length), torch.randn(channels, WIDTH)


def run(x, weight):
    x, weight = x.contiguous(), weight.contiguous()
    channels, length = x.shape
    y = torch.empty_like(x)
    causal_conv[(channels, triton.cdiv(length, 64))](x, weight, y, length, WIDTH=WIDTH, BLOCK=64)
    return y


def reference(x, weight):
    padded = torch.nn.functional.pad(x, (WIDTH - 1, 0))
    return (padded.unfold(1, WIDTH, 1) * weight[:, None]).sum(-1)
