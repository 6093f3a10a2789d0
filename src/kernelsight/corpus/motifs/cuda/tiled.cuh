// A plain GEMM for a grid of any size. A block's two warpgroups both load and multiply, through two buffers.
#pragma once

#include "streams.cuh"
#include "wgmma.cuh"

constexpr int kTile = 128;
constexpr int kTileBytes = kTile * kRowBytes;
constexpr int kTiledSharedBytes = 4 * kTileBytes + kTileAlignment;

template <class T>
struct Product {
  const T *a, *b;
  float* d;
  int m, n, k;
};

template <class T>
Product<T> product_of(const void* a, const void* b, float* d, int64_t m, int64_t n, int64_t k) {
  require(m > 0 && n > 0 && k > 0 && m % kTile == 0 && n % kTile == 0 && k % kDepth == 0,
          "m and n must be multiples of 128, and k of 64");
  return {static_cast<const T*>(a), static_cast<const T*>(b), d, int(m), int(n), int(k)};
}

template <class T>
__device__ __forceinline__ void start_copy(uint32_t tile, const T* corner, int64_t k) {
  const int chunk = threadIdx.x % 8;
#pragma unroll
  for (int above = 0; above < kTile; above += kThreads / 8) {
    const int row = above + threadIdx.x / 8;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"(tile + row * kRowBytes + (chunk ^ row % 8) * 16),
                   "l"(__cvta_generic_to_global(corner + row * k + chunk * 8))
                 : "memory");
  }
}

template <class T>
__device__ __forceinline__ void multiply_tiles(const Product<T>& product) {
  const int across = product.n / kTile, steps = product.k / kDepth, group = threadIdx.x / 128;
  const auto buffer = [](int step) { return first_tile() + step % 2 * 2 * kTileBytes; };
  for (int tile = blockIdx.x; tile < product.m / kTile * across; tile += gridDim.x) {
    const int64_t row = tile / across * kTile, column = tile % across * kTile;
    const auto fetch = [&](int step) {
      start_copy(buffer(step), product.a + row * product.k + step * kDepth, product.k);
      start_copy(buffer(step) + kTileBytes, product.b + column * product.k + step * kDepth, product.k);
    };
    Sums sums;
    __syncthreads();  // The other warpgroup may still be reading the last tile's buffer.
    fetch(0);
    for (int step = 0; step < steps; ++step) {
      // wgmma reads through the async proxy, which sees these copies only after the fence.
      asm volatile("cp.async.wait_all; fence.proxy.async.shared::cta;" : : : "memory");
      __syncthreads();
      if (step + 1 < steps) fetch(step + 1);
      sums.pin();
      begin_products();
      sums.multiply<T>(buffer(step) + group * 64 * kRowBytes, buffer(step) + kTileBytes);
      commit_products();
      await_products<0>();
      sums.pin();
    }
    sums.store(product.d + (row + group * 64) * product.n + column, product.n, [](float sum) { return sum; });
  }
}
