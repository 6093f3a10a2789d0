// Lets particles settle in a double well. One literal without its `f` turns each step into a conversion to double
// and back, and the conversions cost far more than Hopper's fast fp64 arithmetic.
#include "harness.h"

constexpr int kParticles = 1 << 21, kSteps = 256, kThreads = 256;

extern "C" __global__ void relax_planted(const float* __restrict__ in, float* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  float x = in[i];
#pragma unroll 16
  for (int step = 0; step < kSteps; ++step) x += 0.004 * (x - x * x * x);  // planted: accidental-fp64
  out[i] = x;
}

extern "C" __global__ void relax_mended(const float* __restrict__ in, float* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  float x = in[i];
#pragma unroll 16
  for (int step = 0; step < kSteps; ++step) x += 0.004f * (x - x * x * x);
  out[i] = x;
}

static Result run() {
  Buffer<float> in(kParticles), out(kParticles);
  fill(in, -2, 2);
  return compare(
      out, 1e-4, [&] { relax_planted<<<kParticles / kThreads, kThreads>>>(in.data(), out.data()); },
      [&] { relax_mended<<<kParticles / kThreads, kThreads>>>(in.data(), out.data()); });
}

static const Registration registration("relax", run);
