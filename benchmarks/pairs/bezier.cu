// Evaluates a Bezier curve by de Casteljau's algorithm. With the order known only at run time, the scratch array is
// indexed dynamically and so lives in local memory.
#include "harness.h"

constexpr int kSamples = 1 << 22, kOrder = 16, kMaxOrder = 32, kThreads = 256;

static __constant__ float control[kMaxOrder] = {0, 3, -1, 4, 1, -5, 9, 2, -6, 5, 3, -5, 8, 9, -7, 1};

extern "C" __global__ void bezier_planted(const float* __restrict__ in, float* __restrict__ out, int order) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const float t = in[i];
  float points[kMaxOrder];
  for (int j = 0; j < order; ++j) points[j] = control[j];  // planted: register-spill
  for (int left = order - 1; left > 0; --left) {
    for (int j = 0; j < left; ++j) points[j] += t * (points[j + 1] - points[j]);  // planted: register-spill
  }
  out[i] = points[0];
}

extern "C" __global__ void bezier_mended(const float* __restrict__ in, float* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const float t = in[i];
  float points[kOrder];
#pragma unroll
  for (int j = 0; j < kOrder; ++j) points[j] = control[j];
#pragma unroll
  for (int left = kOrder - 1; left > 0; --left) {
#pragma unroll
    for (int j = 0; j < left; ++j) points[j] += t * (points[j + 1] - points[j]);
  }
  out[i] = points[0];
}

static Result run() {
  Buffer<float> in(kSamples), out(kSamples);
  fill(in, 0, 1);
  return compare(
      out, 1e-4, [&] { bezier_planted<<<kSamples / kThreads, kThreads>>>(in.data(), out.data(), kOrder); },
      [&] { bezier_mended<<<kSamples / kThreads, kThreads>>>(in.data(), out.data()); });
}

static const Registration registration("bezier", run);
