// The five microbenchmarks.
#include "streams.cuh"
#include "tiled.cuh"

template <class T>
__global__ void __launch_bounds__(kThreads)
    add_kernel(const Pack<T>* a, const Pack<T>* b, Pack<T>* sum, int64_t packs) {
  add_packs(a, b, sum, packs);
}

template <class T>
__global__ void __launch_bounds__(kThreads) gather_kernel(const T* table, RowMap map, T* out, int64_t count) {
  gather_rows(table, map, out, count);
}

template <class T, bool kAtomic>
__global__ void __launch_bounds__(kThreads) scatter_kernel(const T* in, RowMap map, T* table, int64_t count) {
  struct Move {
    int64_t to;
    T value;
  };
  sweep(
      count, [=](int64_t i) { return Move{map(i), in[i]}; },
      [=](int64_t, Move move) {
        if constexpr (kAtomic) {
          atomicAdd(table + move.to, move.value);
        } else {
          table[move.to] = move.value;
        }
      });
}

template <class T>
__global__ void __launch_bounds__(kThreads) sum_kernel(const Pack<T>* in, float* sums, int64_t rows, int64_t packs) {
  sum_rows(in, sums, rows, packs);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2) wgmma_kernel(Product<T> product) {
  multiply_tiles(product);
}

static int full_grid() { return 16 * sm_count(); }

ENTRY vector_add(int64_t dtype, const void* a, const void* b, void* sum, int64_t count) {
  return reporting([&] {
    with_type(dtype, [&](auto element) {
      using T = decltype(element);
      add_kernel<T><<<full_grid(), kThreads>>>(static_cast<const Pack<T>*>(a), static_cast<const Pack<T>*>(b),
                                               static_cast<Pack<T>*>(sum), packs_of<T>(count));
    });
  });
}

ENTRY gather(int64_t dtype, const void* table, const int32_t* index, void* out, int64_t rows, int64_t width) {
  return reporting([&] {
    with_type(dtype, [&](auto element) {
      using T = decltype(element);
      gather_kernel<T><<<full_grid(), kThreads>>>(static_cast<const T*>(table), row_map(index, width),
                                                  static_cast<T*>(out), rows * width);
    });
  });
}

ENTRY scatter(int64_t dtype, const void* in, const int32_t* index, void* table, int64_t rows, int64_t width,
              int64_t atomic) {
  return reporting([&] {
    with_type(dtype, [&](auto element) {
      using T = decltype(element);
      const auto kernel = atomic ? scatter_kernel<T, true> : scatter_kernel<T, false>;
      kernel<<<full_grid(), kThreads>>>(static_cast<const T*>(in), row_map(index, width), static_cast<T*>(table),
                                        rows * width);
    });
  });
}

ENTRY reduction(int64_t dtype, const void* in, float* sums, int64_t rows, int64_t width) {
  return reporting([&] {
    with_type(dtype, [&](auto element) {
      using T = decltype(element);
      sum_kernel<T><<<full_grid(), kThreads>>>(static_cast<const Pack<T>*>(in), sums, rows, packs_of<T>(width));
    });
  });
}

ENTRY wgmma(int64_t dtype, const void* a, const void* b, float* d, int64_t m, int64_t n, int64_t k) {
  return reporting([&] {
    with_16_bit_type(dtype, [&](auto element) {
      using T = decltype(element);
      const Product<T> product = product_of<T>(a, b, d, m, n, k);
      allow_shared_bytes(wgmma_kernel<T>, kTiledSharedBytes);
      wgmma_kernel<T><<<m / kTile*(n / kTile), kThreads, kTiledSharedBytes>>>(product);
    });
  });
}
