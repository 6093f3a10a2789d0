// Integrates logistic growth at four step sizes, for extrapolation. When neighbouring lanes take different step sizes,
// three quarters of a warp sit idle while the finest one finishes.
#include "harness.h"

// With four levels a warp covers eight cells, a whole sector, so both mappings are coalesced.
constexpr int kCells = 1 << 19, kLevels = 4, kFinestSteps = 4096, kThreads = 256;

extern "C" __global__ void refine_planted(const float* __restrict__ in, float* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const int cell = i / kLevels, level = i % kLevels;
  const int steps = kFinestSteps >> (3 * level);
  const float dt = 1.0f / steps;
  float y = in[cell];
  for (int step = 0; step < steps; ++step) y += dt * (y - y * y);  // planted: divergence
  out[level * kCells + cell] = y;
}

extern "C" __global__ void refine_mended(const float* __restrict__ in, float* __restrict__ out) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const int cell = i % kCells, level = i / kCells;
  const int steps = kFinestSteps >> (3 * level);
  const float dt = 1.0f / steps;
  float y = in[cell];
  for (int step = 0; step < steps; ++step) y += dt * (y - y * y);
  out[level * kCells + cell] = y;
}

static Result run() {
  Buffer<float> in(kCells), out(kLevels * kCells);
  fill(in, 0, 1);
  constexpr int kBlocks = kLevels * kCells / kThreads;
  return compare(
      out, 1e-4, [&] { refine_planted<<<kBlocks, kThreads>>>(in.data(), out.data()); },
      [&] { refine_mended<<<kBlocks, kThreads>>>(in.data(), out.data()); });
}

static const Registration registration("refine", run);
