// Sums an array. When every thread adds its share to the total, the additions queue at one address: the compiler
// combines a warp's integer atomics, but not its floating-point ones.
#include "harness.h"

constexpr int kBlocks = 1024, kThreads = 256, kQuadsEach = 32;

__device__ static float thread_sum(const float4* __restrict__ in) {
  const int first = blockIdx.x * kThreads * kQuadsEach + threadIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int j = 0; j < kQuadsEach; ++j) {
    const float4 v = in[first + j * kThreads];
    sum += v.x + v.y + v.z + v.w;
  }
  return sum;
}

extern "C" __global__ void reduce_planted(const float4* __restrict__ in, float* __restrict__ total) {
  const float sum = thread_sum(in);
  atomicAdd(total, sum);  // planted: atomic-contention
}

extern "C" __global__ void reduce_mended(const float4* __restrict__ in, float* __restrict__ total) {
  __shared__ float partial[kThreads / kWarp];
  const float sum = warp_sum(thread_sum(in));
  if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = sum;
  __syncthreads();
  if (threadIdx.x < kWarp) {
    const float block_sum = warp_sum(threadIdx.x < kThreads / kWarp ? partial[threadIdx.x] : 0.0f);
    if (threadIdx.x == 0) atomicAdd(total, block_sum);
  }
}

static Result run() {
  Buffer<float> in(kBlocks * kThreads * kQuadsEach * 4), total(1);
  fill(in, 0, 1);
  return compare(
      total, 1e-3, [&] { reduce_planted<<<kBlocks, kThreads>>>(in.as<float4>(), total.data()); },
      [&] { reduce_mended<<<kBlocks, kThreads>>>(in.as<float4>(), total.data()); });
}

static const Registration registration("reduce", run);
