// Sums each row of a row-major matrix. With a thread for each row, a warp's load touches 32 cache lines.
#include "harness.h"

constexpr int kRows = 1 << 18, kColumns = 256, kThreads = 256;

extern "C" __global__ void rowsum_planted(const float* __restrict__ matrix, float* __restrict__ sums, int columns) {
  const int row = blockIdx.x * kThreads + threadIdx.x;
  float sum = 0;
  for (int c = 0; c < columns; ++c) sum += matrix[row * columns + c];  // planted: uncoalesced-access
  sums[row] = sum;
}

extern "C" __global__ void rowsum_mended(const float4* __restrict__ matrix, float* __restrict__ sums) {
  const int row = (blockIdx.x * kThreads + threadIdx.x) / kWarp, lane = threadIdx.x % kWarp;
  float sum = 0;
#pragma unroll
  for (int c = 0; c < kColumns / 4; c += kWarp) {
    const float4 v = matrix[row * (kColumns / 4) + c + lane];
    sum += v.x + v.y + v.z + v.w;
  }
  sum = warp_sum(sum);
  if (lane == 0) sums[row] = sum;
}

static Result run() {
  Buffer<float> matrix(kRows * kColumns), sums(kRows);
  fill(matrix, -1, 1);
  return compare(
      sums, 1e-3, [&] { rowsum_planted<<<kRows / kThreads, kThreads>>>(matrix.data(), sums.data(), kColumns); },
      [&] { rowsum_mended<<<kRows * kWarp / kThreads, kThreads>>>(matrix.as<float4>(), sums.data()); });
}

static const Registration registration("rowsum", run);
