import torch
import triton
import triton.language as tl

SIZES = {"channels": 2, "frames": 9, "window": 48}


@triton.jit
def overlap_add(frames_ptr, window_ptr, signal_ptr, count, width, hop, length, BLOCK: tl.constexpr):
    frame = tl.program_id(0).to(tl.int64)
    channel = tl.program_id(1).to(tl.int64)
    source = frames_ptr + (channel * count + frame) * width
    dest = signal_ptr + channel * length + frame * hop
    for s0 in range(0, width, BLOCK):
        s = s0 + tl.arange(0, BLOCK)
        within = s < width
        piece = tl.load(source + s, mask=within, other=0.0) * tl.load(window_ptr + s, mask=within, other=0.0)
        tl.atomic_add(dest + s, piece, mask=within)


def make_inputs(channels, frames, window):
    return torch.randn(channels, frames, window), torch.rand(window)


def run(frames, window):
    frames, window = frames.contiguous(), window.contiguous()
    channels, count, width = frames.shape
    hop = max(1, width // 4)
    length = (count - 1) * hop + width
    signal = torch.zeros((channels, length), dtype=frames.dtype, device=frames.device)
    overlap_add[(count, channels)](frames, window, signal, count, width, hop, length, BLOCK=32)
    return signal


def reference(frames, window):
    channels, count, width = frames.shape
    hop = max(1, width // 4)
    signal = frames.new_zeros((channels, (count - 1) * hop + width))
    for index in range(count):
        signal[:, index * hop : index * hop + width] += frames[:, index] * window
    return signal
