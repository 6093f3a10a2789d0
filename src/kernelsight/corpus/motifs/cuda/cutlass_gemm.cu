// CUTLASS's warp-specialised GEMM in TF32, bf16 and FP8.
#include "cutlass.cuh"

struct Tf32 : Dense {
  using In = float;
  using Out = float;
  using Tile = cute::Shape<cute::_128, cute::_128, cute::_32>;
};

struct Bf16 : Dense {
  using In = cutlass::bfloat16_t;
  using Out = cutlass::bfloat16_t;
  using Tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
};

struct Fp8 : Dense {
  using In = cutlass::float_e4m3_t;
  using Out = cutlass::bfloat16_t;
  using Tile = cute::Shape<cute::_128, cute::_128, cute::_128>;
};

template <class Recipe>
void multiply(const void* a, const void* b, void* d, int m, int n, int k, void* workspace, int64_t workspace_bytes) {
  using Gemm = Assembled<Recipe>;
  using Kernel = typename Gemm::Kernel;
  const auto stride_d = packed<typename Kernel::StrideD>(m, n);
  auto* out = static_cast<typename Gemm::Out*>(d);
  launch<typename Gemm::Operation>({cutlass::gemm::GemmUniversalMode::kGemm,
                                    {m, n, k, 1},
                                    {static_cast<const typename Gemm::In*>(a), packed<typename Kernel::StrideA>(m, k),
                                     static_cast<const typename Gemm::In*>(b), packed<typename Kernel::StrideB>(n, k)},
                                    {{1.0f, 0.0f}, out, stride_d, out, stride_d},
                                    hardware()},
                                   workspace, workspace_bytes);
}

ENTRY gemm(int64_t element_bytes, const void* a, const void* b, void* d, int64_t m, int64_t n, int64_t k,
           void* workspace, int64_t workspace_bytes) {
  return reporting([&] {
    const auto chosen = element_bytes == 4 ? multiply<Tf32> : element_bytes == 2 ? multiply<Bf16> : multiply<Fp8>;
    chosen(a, b, d, m, n, k, workspace, workspace_bytes);
  });
}
