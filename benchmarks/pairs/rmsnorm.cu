// Scales each row by its root mean square. When the first warp alone finds the scale, 31 others wait at the barrier.
#include "harness.h"

constexpr int kRows = 1 << 15, kColumns = 1024, kThreads = 256;
constexpr float kEpsilon = 1e-6f;

extern "C" __global__ void __launch_bounds__(kColumns)
    rmsnorm_planted(const float* __restrict__ in, float* __restrict__ out) {
  __shared__ float scale;
  const int i = blockIdx.x * kColumns + threadIdx.x;
  if (threadIdx.x < kWarp) {
    float squares = 0;
#pragma unroll 8
    for (int c = 0; c < kColumns; c += kWarp) squares += in[i + c] * in[i + c];
    squares = warp_sum(squares);
    if (threadIdx.x == 0) scale = rsqrtf(squares / kColumns + kEpsilon);
  }
  __syncthreads();  // planted: barrier-stalls
  out[i] = in[i] * scale;
}

// A warp for each row needs no barrier.
extern "C" __global__ void rmsnorm_mended(const float4* __restrict__ in, float4* __restrict__ out) {
  constexpr int kEach = kColumns / 4 / kWarp;
  const int row = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  const int first = row * (kColumns / 4) + threadIdx.x % kWarp;
  float4 values[kEach];
  float squares = 0;
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    const float4 v = values[j] = in[first + j * kWarp];
    squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  const float scale = rsqrtf(warp_sum(squares) / kColumns + kEpsilon);
#pragma unroll
  for (int j = 0; j < kEach; ++j) {
    const float4 v = values[j];
    out[first + j * kWarp] = make_float4(v.x * scale, v.y * scale, v.z * scale, v.w * scale);
  }
}

static Result run() {
  Buffer<float> in(kRows * kColumns), out(kRows * kColumns);
  fill(in, -1, 1);
  return compare(
      out, 1e-4, [&] { rmsnorm_planted<<<kRows, kColumns>>>(in.data(), out.data()); },
      [&] { rmsnorm_mended<<<kRows * kWarp / kThreads, kThreads>>>(in.as<float4>(), out.as<float4>()); });
}

static const Registration registration("rmsnorm", run);
