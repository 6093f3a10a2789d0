// Runs each channel through a cascade of low-pass filters. Asking for full occupancy leaves a thread 32 registers,
// which cannot hold the filters' state.
#include "harness.h"

constexpr int kChannels = 1 << 18, kSamples = 64, kStages = 48, kThreads = 256;

extern "C" __global__ void __launch_bounds__(kThreads, 8)
    cascade_planted(const float* __restrict__ in, float* __restrict__ out, int samples, float gain) {
  float state[kStages] = {};
  const int end = samples * kChannels;
#pragma unroll 1
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < end; i += kChannels) {
    float x = in[i];
#pragma unroll
    for (int s = 0; s < kStages; ++s) x = state[s] += gain * (x - state[s]);  // planted: register-spill
    out[i] = x;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    cascade_mended(const float* __restrict__ in, float* __restrict__ out, int samples, float gain) {
  float state[kStages] = {};
  const int end = samples * kChannels;
#pragma unroll 1
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < end; i += kChannels) {
    float x = in[i];
#pragma unroll
    for (int s = 0; s < kStages; ++s) x = state[s] += gain * (x - state[s]);
    out[i] = x;
  }
}

static Result run() {
  Buffer<float> in(kChannels * kSamples), out(kChannels * kSamples);
  fill(in, -1, 1);
  constexpr int kBlocks = kChannels / kThreads;
  return compare(
      out, 1e-4, [&] { cascade_planted<<<kBlocks, kThreads>>>(in.data(), out.data(), kSamples, 0.95f); },
      [&] { cascade_mended<<<kBlocks, kThreads>>>(in.data(), out.data(), kSamples, 0.95f); });
}

static const Registration registration("cascade", run);
