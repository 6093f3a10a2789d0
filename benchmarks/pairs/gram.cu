// The dot products between all rows of many small matrices. Rows of 32 floats all start in the same bank.
#include "harness.h"

constexpr int kMatrices = 1 << 15, kSide = 32, kQuads = kSide / 4, kRowsEach = 4;
constexpr int kThreads = kSide * kSide / kRowsEach;

__device__ static float add_dot(float sum, float4 a, float4 b) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

template <int kPitch>
__device__ static void stage(float4 (&tile)[kSide][kPitch], const float4* in) {
#pragma unroll
  for (int base = 0; base < kSide * kQuads; base += kThreads) {
    const int i = base + threadIdx.x;
    tile[i / kQuads][i % kQuads] = in[blockIdx.x * kSide * kQuads + i];
  }
  __syncthreads();
}

extern "C" __global__ void gram_planted(const float4* __restrict__ in, float* __restrict__ out) {
  __shared__ float4 tile[kSide][kQuads];
  stage(tile, in);
  const int column = threadIdx.x % kSide, top = threadIdx.x / kSide * kRowsEach;
  float sums[kRowsEach] = {};
#pragma unroll
  for (int k = 0; k < kQuads; ++k) {
    const float4 own = tile[column][k];  // planted: bank-conflicts
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) sums[r] = add_dot(sums[r], own, tile[top + r][k]);
  }
#pragma unroll
  for (int r = 0; r < kRowsEach; ++r) out[(blockIdx.x * kSide + top + r) * kSide + column] = sums[r];
}

extern "C" __global__ void gram_mended(const float4* __restrict__ in, float* __restrict__ out) {
  __shared__ float4 tile[kSide][kQuads + 1];
  stage(tile, in);
  const int column = threadIdx.x % kSide, top = threadIdx.x / kSide * kRowsEach;
  float sums[kRowsEach] = {};
#pragma unroll
  for (int k = 0; k < kQuads; ++k) {
    const float4 own = tile[column][k];
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) sums[r] = add_dot(sums[r], own, tile[top + r][k]);
  }
#pragma unroll
  for (int r = 0; r < kRowsEach; ++r) out[(blockIdx.x * kSide + top + r) * kSide + column] = sums[r];
}

static Result run() {
  Buffer<float> in(kMatrices * kSide * kSide), out(kMatrices * kSide * kSide);
  fill(in, -1, 1);
  return compare(
      out, 1e-4, [&] { gram_planted<<<kMatrices, kThreads>>>(in.as<float4>(), out.data()); },
      [&] { gram_mended<<<kMatrices, kThreads>>>(in.as<float4>(), out.data()); });
}

static const Registration registration("gram", run);
