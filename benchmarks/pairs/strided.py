"""A pair in Triton: row sums. Walking down a column, each lane of a load touches a cache line of its own."""

import json
import statistics

import torch
import triton
import triton.language as tl

ROWS, COLUMNS = 1 << 18, 256
PLANTED_BLOCK, MENDED_BLOCK = 128, 8
LAUNCHES = 5


@triton.jit
def strided_planted(matrix, sums, columns, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for column in range(columns):
        total += tl.load(matrix + rows * columns + column)  # planted: uncoalesced-access
    tl.store(sums + rows, total)


@triton.jit
def strided_mended(matrix, sums, COLUMNS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(matrix + rows[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])
    tl.store(sums + rows, tl.sum(tile, axis=1))


def measure(kernel, matrix: torch.Tensor, block: int) -> tuple[float, torch.Tensor]:
    """The median time of a launch in microseconds, and the sums."""
    sums = torch.empty(ROWS, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(LAUNCHES)]
    # No waiting between launches, so that Python's time to launch hides behind the kernel before.
    for start, stop in events:
        start.record()
        kernel[(ROWS // block,)](matrix, sums, COLUMNS, block)
        stop.record()
    torch.cuda.synchronize()
    return round(1000 * statistics.median(start.elapsed_time(stop) for start, stop in events), 1), sums.cpu()


def main() -> None:
    torch.manual_seed(0)
    matrix = torch.randn(ROWS, COLUMNS, device="cuda")
    planted_us, planted = measure(strided_planted, matrix, PLANTED_BLOCK)
    mended_us, mended = measure(strided_mended, matrix, MENDED_BLOCK)
    agree = torch.allclose(planted, mended, rtol=1e-3, atol=1e-3)
    print(json.dumps({"pair": "strided", "planted_us": planted_us, "mended_us": mended_us, "agree": agree}))


if __name__ == "__main__":
    main()
