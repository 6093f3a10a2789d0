"""Kernels from cuBLAS, cuDNN, ATen and Triton, for deep.py. Those in the range `tuned` deserve no advice."""

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from pairs import strided

LAUNCHES = 3


def main() -> None:
    torch.manual_seed(0)
    options = {"device": "cuda", "dtype": torch.bfloat16}
    matrix, query = torch.randn(4096, 4096, **options), torch.randn(4, 16, 2048, 128, **options)
    images = torch.randn(64, 128, 56, 56, **options).to(memory_format=torch.channels_last)
    weights = torch.randn(128, 128, 3, 3, **options).to(memory_format=torch.channels_last)
    for _ in range(LAUNCHES):
        with torch.cuda.nvtx.range("tuned"):
            matrix @ matrix
            for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
                with sdpa_kernel(backend):
                    functional.scaled_dot_product_attention(query, query, query)
            functional.conv2d(images, weights, padding=1)
        functional.layer_norm(matrix, (4096,))
        matrix.softmax(1)
        matrix.t().contiguous()
    strided.main()


if __name__ == "__main__":
    main()
