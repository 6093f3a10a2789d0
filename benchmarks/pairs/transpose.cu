// Transposes a matrix. Written directly, each lane's store lands in a sector of its own.
#include "harness.h"

constexpr int kRows = 4096, kColumns = 8192, kTile = 32, kBlockRows = 4;

extern "C" __global__ void transpose_planted(const float* __restrict__ in, float* __restrict__ out) {
  const int column = blockIdx.x * kTile + threadIdx.x, row = blockIdx.y * kTile + threadIdx.y;
#pragma unroll
  for (int r = 0; r < kTile; r += kBlockRows) {
    const float value = in[(row + r) * kColumns + column];
    out[column * kRows + row + r] = value;  // planted: uncoalesced-access
  }
}

extern "C" __global__ void transpose_mended(const float* __restrict__ in, float* __restrict__ out) {
  __shared__ float tile[kTile][kTile + 1];
  const int left = blockIdx.x * kTile, top = blockIdx.y * kTile, x = threadIdx.x, y = threadIdx.y;
#pragma unroll
  for (int r = 0; r < kTile; r += kBlockRows) tile[y + r][x] = in[(top + y + r) * kColumns + left + x];
  __syncthreads();
#pragma unroll
  for (int r = 0; r < kTile; r += kBlockRows) out[(left + y + r) * kRows + top + x] = tile[x][y + r];
}

static Result run() {
  Buffer<float> in(kRows * kColumns), out(kRows * kColumns);
  fill(in, -1, 1);
  const dim3 grid(kColumns / kTile, kRows / kTile), block(kTile, kBlockRows);
  return compare(
      out, 0, [&] { transpose_planted<<<grid, block>>>(in.data(), out.data()); },
      [&] { transpose_mended<<<grid, block>>>(in.data(), out.data()); });
}

static const Registration registration("transpose", run);
