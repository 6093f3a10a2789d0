import torch
import triton
import triton.language as tl

SIZES = {"points": 50, "clusters": 6, "dim": 24}


@triton.autotune(
    configs=[triton.Config({"POINTS": 8}, num_warps=2), triton.Config({"POINTS": 16}, num_warps=4)],
    key=["n", "dim"],
    reset_to_zero=["sums", "counts"],
)
@triton.jit
def accumulate(data, labels, sums, counts, n, dim, DIM: tl.constexpr, POINTS: tl.constexpr):
    p = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    d = tl.arange(0, DIM)
    present = p < n
    both = present[:, None] & (d[None, :] < dim)
    label = tl.load(labels + p, mask=present, other=0)
    x = tl.load(data + p[:, None] * dim + d[None, :], mask=both, other=0.0)
    targets = sums + label[:, None] * dim + d[None, :]
    tl.atomic_add(targets, x, mask=both)
    tl.atomic_add(counts + label, 1, mask=present)


def make_inputs(points, clusters, dim):
    return torch.randn(points, dim), torch.randint(clusters, (points,)), torch.randn(clusters, dim)


def run(data, labels, centres):
    data, labels = data.contiguous(), labels.contiguous()
    n, dim = data.shape
    sums = torch.zeros(centres.shape, device=data.device)
    counts = torch.zeros(len(centres), dtype=torch.int32, device=data.device)

    def grid(meta):
        return (triton.cdiv(n, meta["POINTS"]),)

    accumulate[grid](data, labels, sums, counts, n, dim, DIM=triton.next_power_of_2(dim))
    return torch.where(counts[:, None] > 0, sums / counts.clamp_min(1)[:, None], centres), counts


def reference(data, labels, centres):
    counts = torch.bincount(labels, minlength=len(centres)).int()
    sums = torch.zeros_like(centres).index_add_(0, labels, data)
    return torch.where(counts[:, None] > 0, sums / counts.clamp_min(1)[:, None], centres), counts
