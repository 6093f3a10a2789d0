import torch
import triton
import triton.language as tl

SIZES = {"sequences": 4, "length": 150}
BUCKETS = 1_000_003
MULTIPLIER = 92_821


@triton.jit
def hash_pairs(ids_ptr, out_ptr, length, multiplier, buckets, bos, BLOCK: tl.constexpr):
    row = tl.program_id(1).to(tl.int64) * length
    pos = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    valid = pos < length
    token = tl.load(ids_ptr + row + pos, mask=valid, other=0)
    before = tl.load(ids_ptr + row + pos - 1, mask=valid & (pos > 0), other=bos)
    key = before.to(tl.int64) * multiplier + token
    tl.store(out_ptr + row + pos, (key % buckets).to(tl.int32), mask=valid)


def make_inputs(sequences, length):
    return (torch.randint(50_257, (sequences, length), dtype=torch.int32),)


def run(ids):
    assert bool((ids >= 0).all()), "token ids are not negative"
    ids = ids.contiguous()
    sequences, length = ids.shape
    hashed = torch.empty_like(ids)
    hash_pairs[(triton.cdiv(length, 64), sequences)](ids, hashed, length, MULTIPLIER, BUCKETS, 1, BLOCK=64)
    return hashed


def reference(ids):
    before = torch.nn.functional.pad(ids.long(), (1, 0), value=1)[:, :-1]
    return ((before * MULTIPLIER + ids) % BUCKETS).int()
