// The forward attention kernel of CUTLASS's Hopper FMHA example, in fp16, from the installed package's headers.
#include "cutlass.cuh"
// These need the one above.
#include <collective/fmha_fusion.hpp>
#include <device/device_universal.hpp>
#include <kernel/fmha_kernel_builder.hpp>

using Half = cutlass::half_t;
using Stride = cute::tuple<int, cute::_1, cute::tuple<int, int>>;  // Position, channel, (batch, head).

constexpr int kWidth = 128;

template <class Mask>
void attend(Half* q, Half* k, Half* v, Half* out, float* log_sums, int batch, int heads, int length) {
  using Kernel = typename cutlass::fmha::kernel::FmhaBuilder<
      Half, float, float, cute::Shape<cute::_128, cute::_128, cute::Int<kWidth>>, Stride, Stride, Stride, Mask,
      cutlass::gemm::KernelTmaWarpSpecializedCooperative>::Kernel;
  const Stride stride{kWidth, {}, {heads * length * kWidth, length * kWidth}};
  launch<cutlass::device::Universal<Kernel>>(
      {{batch, heads, length, length, kWidth},
       {q, stride, k, stride, v, stride},
       {out, stride, log_sums, cute::make_stride(cute::_1{}, cute::make_stride(heads * length, length))},
       hardware()},
      nullptr, 0);
}

// The tensors are [batch, heads, length, 128], and `log_sums` is [batch, heads, length].
ENTRY fmha(int64_t causal, Half* q, Half* k, Half* v, Half* out, float* log_sums, int64_t batch, int64_t heads,
           int64_t length) {
  return reporting([&] {
    using namespace cutlass::fmha::collective;
    require(length % 128 == 0, "the length must be a multiple of 128");
    (causal ? attend<CausalFusion> : attend<DefaultFusion>)(q, k, v, out, log_sums, batch, heads, length);
  });
}
