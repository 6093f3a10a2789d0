// CUTLASS's GEMM with a 2:4 sparse A, in fp16.
#include "cutlass.cuh"
// These need the one above.
#include <cutlass/transform/device/transform_universal_adapter.hpp>
#include <cutlass/transform/kernel/sparse_gemm_compressor.hpp>

using Half = cutlass::half_t;

struct Sparse : Dense {
  using Class = cutlass::arch::OpClassSparseTensorOp;
  using In = Half;
  using Out = float;
  using Tile = cute::Shape<cute::_128, cute::_128, cute::_128>;
  using Cluster = cute::Shape<cute::_1, cute::_2, cute::_1>;
};

using Gemm = Assembled<Sparse>;
using Config = Gemm::Mainloop::SparseConfig;
using Metadata = Gemm::Mainloop::ElementE;
using Sizes = cutlass::transform::kernel::StructuredSparseCompressorUtility<Problem, Half, Rows, Config>;
using Compressor = cutlass::transform::device::TransformUniversalAdapter<
    cutlass::transform::kernel::StructuredSparseCompressor<Problem, Half, Rows, Config, cutlass::arch::Sm90>>;

// `values` has room for m k / 2 elements, and `metadata` for m k / 8 bytes.
ENTRY compress(const Half* a, Half* values, Metadata* metadata, int64_t m, int64_t n, int64_t k, void* workspace,
               int64_t workspace_bytes) {
  return reporting([&] {
    const Problem problem{int(m), int(n), int(k), 1};
    const auto stride = packed<cutlass::gemm::TagToStrideA_t<Rows>>(m, k);
    Sizes sizes(problem, stride);
    require(
        sizes.get_compressed_tensor_A_bytes() <= uint64_t(m * k) && sizes.get_tensor_E_bytes() <= uint64_t(m * k / 8),
        "this shape would need padding");
    launch<Compressor>({problem, {a, stride, values, metadata}, {hardware()}}, workspace, workspace_bytes);
  });
}

ENTRY sparse_gemm(const Half* values, const Metadata* metadata, const Half* b, float* d, int64_t m, int64_t n,
                  int64_t k, void* workspace, int64_t workspace_bytes) {
  return reporting([&] {
    const Problem problem{int(m), int(n), int(k), 1};
    const auto stride_d = packed<Gemm::Kernel::StrideD>(m, n);
    launch<Gemm::Operation>({cutlass::gemm::GemmUniversalMode::kGemm,
                             problem,
                             {values, Config::fill_layoutA(problem), b, packed<Gemm::Kernel::StrideB>(n, k), metadata,
                              Config::fill_layoutE(problem)},
                             {{1.0f, 0.0f}, d, stride_d, d, stride_d},
                             hardware()},
                            workspace, workspace_bytes);
  });
}
