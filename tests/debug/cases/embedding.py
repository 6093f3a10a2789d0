import torch
import triton
import triton.language as tl

SIZES = {"tokens": 10, "vocabulary": 50, "dim": 48}


@triton.jit
def embedding(ids, table, out, dim, stride_word, stride_dim, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    d = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    word = tl.load(ids + token).to(tl.int64)
    real = word != 0
    source = table + word * stride_word + d * stride_dim
    vector = tl.load(source, mask=real & (d < dim), other=0.0)
    tl.store(out + token.to(tl.int64) * dim + d, vector, mask=d < dim)


def make_inputs(tokens, vocabulary, dim):
    ids = torch.randint(vocabulary, (tokens,), dtype=torch.int32)
    ids[::4], ids[-1] = 0, vocabulary - 1
    return ids, torch.randn(vocabulary, dim).half()


def run(ids, table):
    dim = table.shape[1]
    out = table.new_empty(len(ids), dim)
    grid = (len(ids), triton.cdiv(dim, 32))
    embedding[grid](ids.contiguous(), table, out, dim, *table.stride(), BLOCK=32)
    return out


def reference(ids, table):
    return torch.where(ids[:, None] != 0, table[ids.long()], 0)
