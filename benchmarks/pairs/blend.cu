// Averages two 8-bit images. At a byte for each thread, too little is in flight to keep the memory busy.
#include <cstdint>

#include "harness.h"

constexpr int kPixels = 1 << 26, kThreads = 256;

extern "C" __global__ void blend_planted(const uint8_t* __restrict__ a, const uint8_t* __restrict__ b,
                                         uint8_t* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = (a[i] + b[i]) / 2;  // planted: narrow-loads
}

extern "C" __global__ void blend_mended(const uint4* __restrict__ a, const uint4* __restrict__ b,
                                        uint4* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const uint4 p = a[i], q = b[i];
  out[i] = make_uint4(__vhaddu4(p.x, q.x), __vhaddu4(p.y, q.y), __vhaddu4(p.z, q.z), __vhaddu4(p.w, q.w));
}

static Result run() {
  Buffer<uint8_t> a(kPixels), b(kPixels), out(kPixels);
  fill(a, 0, 256, 1);
  fill(b, 0, 256, 2);
  constexpr int kBlocks = kPixels / kThreads;
  return compare(
      out, 0, [&] { blend_planted<<<kBlocks, kThreads>>>(a.data(), b.data(), out.data()); },
      [&] { blend_mended<<<kBlocks / sizeof(uint4), kThreads>>>(a.as<uint4>(), b.as<uint4>(), out.as<uint4>()); });
}

static const Registration registration("blend", run);
