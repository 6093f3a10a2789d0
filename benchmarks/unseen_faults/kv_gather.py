import torch
import triton
import triton.language as tl

SIZES = {"pages": 9, "wanted": 6, "page_size": 96}


@triton.jit
def gather_pages(cache_ptr, table_ptr, out_ptr, page_size, stride_page, stride_item, BLOCK: tl.constexpr):
    slot = tl.program_id(0).to(tl.int64)
    page = tl.load(table_ptr + slot).to(tl.int64)
    page_ptr = cache_ptr + page * stride_page
    for start in range(0, page_size, BLOCK):
        item = start + tl.arange(0, BLOCK)
        values = tl.load(page_ptr + item * stride_item, mask=item < page_size)
        tl.store(out_ptr + slot * page_size + item, values, mask=item < page_size)


def make_inputs(pages, wanted, page_size):
    table = (pages - 1 - 2 * torch.arange(wanted)) % pages
    return torch.randn(pages, page_size).half(), table.int()


def run(cache, table):
    page_size = cache.shape[1]
    out = cache.new_empty(len(table), page_size)
    gather_pages[(len(table),)](cache, table.contiguous(), out, page_size, *cache.stride(), BLOCK=64)
    return out


def reference(cache, table):
    return cache[table.long()]
