// A half-precision matmul with float sums. Both kernels stage the same tiles; only the twin uses the tensor cores.
#include <cuda_fp16.h>
#include <mma.h>

#include "harness.h"

namespace wmma = nvcuda::wmma;

constexpr int kSize = 2048, kTile = 128, kDepth = 64, kThreads = 256;
constexpr int kVector = sizeof(uint4) / sizeof(half);
// One vector of padding starts consecutive rows in different banks.
constexpr int kPitchA = kDepth + kVector, kPitchB = kTile + kVector;

struct alignas(32) Tiles {
  half a[kTile][kPitchA];
  half b[kDepth][kPitchB];
};

struct alignas(8) Half4 {
  half2 low, high;
};

template <int kRows, int kPitch>
__device__ static void stage(half (&tile)[kRows][kPitch], const half* __restrict__ corner) {
  constexpr int kAcross = kPitch / kVector - 1;
  const int row = threadIdx.x / kAcross, column = threadIdx.x % kAcross * kVector;
#pragma unroll
  for (int r = 0; r < kRows; r += kThreads / kAcross) {
    *reinterpret_cast<uint4*>(&tile[row + r][column]) =
        *reinterpret_cast<const uint4*>(corner + (row + r) * kSize + column);
  }
}

// A thread owns every 16th row of the tile, and four columns in each half of it.
extern "C" __global__ void __launch_bounds__(kThreads, 2)
    matmul_planted(const half* __restrict__ a, const half* __restrict__ b, float* __restrict__ c) {
  __shared__ Tiles tiles;
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int row = threadIdx.x / 16, column = threadIdx.x % 16 * 4;
  float sums[8][8] = {};
  for (int depth = 0; depth < kSize; depth += kDepth) {
    stage(tiles.a, a + top * kSize + depth);
    stage(tiles.b, b + depth * kSize + left);
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < kDepth; k += 2) {
      float2 x[8];
      float y[2][8];
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] = __half22float2(*reinterpret_cast<const half2*>(&tiles.a[row + 16 * i][k]));
#pragma unroll
      for (int next = 0; next < 2; ++next) {
#pragma unroll
        for (int j = 0; j < 8; j += 4) {
          const Half4 four = *reinterpret_cast<const Half4*>(&tiles.b[k + next][column + 16 * j]);
          y[next][j] = __low2float(four.low);
          y[next][j + 1] = __high2float(four.low);
          y[next][j + 2] = __low2float(four.high);
          y[next][j + 3] = __high2float(four.high);
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          sums[i][j] = sums[i][j] + x[i].x * y[0][j] + x[i].y * y[1][j];  // planted: no-tensor-cores
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (int j = 0; j < 8; j += 4) {
      *reinterpret_cast<float4*>(&c[(top + row + 16 * i) * kSize + left + column + 16 * j]) =
          make_float4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);
    }
  }
}

// A warp owns 64 rows and 32 columns of the tile.
extern "C" __global__ void __launch_bounds__(kThreads, 2)
    matmul_mended(const half* __restrict__ a, const half* __restrict__ b, float* __restrict__ c) {
  __shared__ Tiles tiles;
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int warp = threadIdx.x / kWarp, row = warp / 4 * 64, column = warp % 4 * 32;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[4][2];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int j = 0; j < 2; ++j) wmma::fill_fragment(sums[i][j], 0.0f);
  }
  for (int depth = 0; depth < kSize; depth += kDepth) {
    stage(tiles.a, a + top * kSize + depth);
    stage(tiles.b, b + depth * kSize + left);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> y[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) wmma::load_matrix_sync(y[j], &tiles.b[k][column + 16 * j], kPitchB);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> x;
        wmma::load_matrix_sync(x, &tiles.a[row + 16 * i][k], kPitchA);
#pragma unroll
        for (int j = 0; j < 2; ++j) wmma::mma_sync(sums[i][j], x, y[j], sums[i][j]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      wmma::store_matrix_sync(&c[(top + row + 16 * i) * kSize + left + column + 16 * j], sums[i][j], kSize,
                              wmma::mem_row_major);
    }
  }
}

static Result run() {
  Buffer<half> a(kSize * kSize), b(kSize * kSize);
  Buffer<float> c(kSize * kSize);
  fill(a, -1, 1, 1);
  fill(b, -1, 1, 2);
  const dim3 grid(kSize / kTile, kSize / kTile);
  return compare(
      c, 5e-3, [&] { matmul_planted<<<grid, kThreads>>>(a.data(), b.data(), c.data()); },
      [&] { matmul_mended<<<grid, kThreads>>>(a.data(), b.data(), c.data()); });
}

static const Registration registration("matmul", run);
