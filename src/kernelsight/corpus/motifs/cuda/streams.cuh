// Memory-bound loops, each spread over a whole grid of any size.
#pragma once

#include "elements.cuh"

constexpr int kThreads = 256;

template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];
};

// Calls `store(i, load(i))` for each i below `count`, with several loads in flight.
template <class Load, class Store>
__device__ __forceinline__ void sweep(int64_t count, Load load, Store store) {
  constexpr int kInFlight = 4;
  const int64_t stride = int64_t(gridDim.x) * kThreads;
  int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  for (; i + (kInFlight - 1) * stride < count; i += kInFlight * stride) {
    decltype(load(i)) values[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) values[j] = load(i + j * stride);
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) store(i + j * stride, values[j]);
  }
  for (; i < count; i += stride) store(i, load(i));
}

template <class T>
__device__ __forceinline__ void add_packs(const Pack<T>* a, const Pack<T>* b, Pack<T>* sum, int64_t packs) {
  sweep(
      packs,
      [=](int64_t i) {
        Pack<T> left = a[i];
        const Pack<T> right = b[i];
#pragma unroll
        for (int j = 0; j < Pack<T>::kSize; ++j) left.at[j] += right.at[j];
        return left;
      },
      [=](int64_t i, Pack<T> value) { sum[i] = value; });
}

// Sends each row of 2^shift elements to the row that `index` names.
struct RowMap {
  const int32_t* index;
  int shift;

  __device__ __forceinline__ int64_t operator()(int64_t i) const {
    return int64_t(index[i >> shift]) << shift | (i & ((1 << shift) - 1));
  }
};

inline RowMap row_map(const int32_t* index, int64_t width) {
  require(width > 0 && (width & (width - 1)) == 0, "the width must be a power of two");
  return {index, __builtin_ctzll(width)};
}

template <class T>
__device__ __forceinline__ void gather_rows(const T* table, RowMap map, T* out, int64_t count) {
  sweep(count, [=](int64_t i) { return table[map(i)]; }, [=](int64_t i, T value) { out[i] = value; });
}

// A block takes a row at a time.
template <class T>
__device__ __forceinline__ void sum_rows(const Pack<T>* in, float* sums, int64_t rows, int64_t packs_in_row) {
  __shared__ float of_warp[kThreads / 32];
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    float sum = 0;
#pragma unroll 4
    for (int64_t i = threadIdx.x; i < packs_in_row; i += kThreads) {
      const Pack<T> pack = in[row * packs_in_row + i];
#pragma unroll
      for (int j = 0; j < Pack<T>::kSize; ++j) sum += float(pack.at[j]);
    }
    for (int apart = 16; apart; apart /= 2) sum += __shfl_down_sync(~0u, sum, apart);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int warp = 1; warp < kThreads / 32; ++warp) sum += of_warp[warp];
      sums[row] = sum;
    }
    __syncthreads();
  }
}

template <class T>
int64_t packs_of(int64_t elements) {
  require(elements > 0 && elements % Pack<T>::kSize == 0, "a length must be a multiple of 16 bytes");
  return elements / Pack<T>::kSize;
}
