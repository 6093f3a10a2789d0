// Warpgroup matrix products, D = A B'. A is [m, k] and B is [n, k], of 16-bit elements; D is [m, n], of floats.
//
// A tile in shared memory has rows of 128 bytes and starts at a multiple of 1024. It has the 128-byte swizzle: the
// 16-byte chunk c of row r lies at chunk c ^ (r % 8).
#pragma once

#include <type_traits>

#include "elements.cuh"

constexpr int kRowBytes = 128;
constexpr int kDepth = 64;  // The elements in a tile's row.
constexpr int kTileAlignment = 1024;

__device__ __forceinline__ uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The launch asks for kTileAlignment more bytes than its tiles take.
__device__ __forceinline__ uint32_t first_tile() {
  extern __shared__ char dynamic_shared[];
  return (shared_address(dynamic_shared) + kTileAlignment - 1) / kTileAlignment * kTileAlignment;
}

// Addresses are in units of 16 bytes. This swizzle ignores the leading offset.
__device__ __forceinline__ uint64_t describe(uint32_t address) {
  constexpr uint64_t kLeadingOffset = 1, kBetweenEightRows = 8 * kRowBytes / 16, kSwizzle128 = 1;
  return (address & 0x3ffff) >> 4 | kLeadingOffset << 16 | kBetweenEightRows << 32 | kSwizzle128 << 62;
}

// clang-format off
#define EIGHT(i) \
  "+f"(at[i]), "+f"(at[i + 1]), "+f"(at[i + 2]), "+f"(at[i + 3]), \
  "+f"(at[i + 4]), "+f"(at[i + 5]), "+f"(at[i + 6]), "+f"(at[i + 7])
#define WGMMA(type) \
  asm volatile( \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, " \
      "%64, %65, 1, 1, 1, 0, 0;" \
      : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), EIGHT(32), EIGHT(40), EIGHT(48), EIGHT(56) \
      : "l"(describe(a + offset)), "l"(describe(b + offset)) \
      : "memory")
// clang-format on

// One thread's part of a warpgroup's 64 x 128 sums.
struct Sums {
  float at[64] = {};

  // Starts adding the product of a 64-row tile and a 128-row tile.
  template <class T>
  __device__ __forceinline__ void multiply(uint32_t a, uint32_t b) {
#pragma unroll
    for (int offset = 0; offset < kRowBytes; offset += 32) {
      if constexpr (std::is_same_v<T, __half>) {
        WGMMA("f16");
      } else {
        WGMMA("bf16");
      }
    }
  }

  // The compiler does not know that wgmma is asynchronous. This keeps it from moving a use of the sums past here.
  __device__ __forceinline__ void pin() {
#pragma unroll
    for (float& sum : at) asm volatile("" : "+f"(sum) : : "memory");
  }

  template <class Finish>
  __device__ __forceinline__ void store(float* corner, int64_t n, Finish finish) const {
    const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    float* first = corner + (16 * warp + lane / 4) * n + 2 * (lane % 4);
#pragma unroll
    for (int pair = 0; pair < 32; ++pair) {
      *reinterpret_cast<float2*>(first + pair % 2 * 8 * n + pair / 2 * 8) = {finish(at[2 * pair]),
                                                                             finish(at[2 * pair + 1])};
    }
  }
};

#undef WGMMA
#undef EIGHT

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }

__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

template <int kLeftRunning>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(kLeftRunning) : "memory");
}

template <class Kernel>
void allow_shared_bytes(Kernel kernel, int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}
