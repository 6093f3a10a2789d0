// The majority vote of an ensemble. Tallies sized for the most classes that could fit leave room for only four blocks
// of two warps on an SM, too few to hide the latency of memory.
#include "harness.h"

constexpr int kItems = 1 << 19, kVoters = 128, kClasses = 16, kMaxClasses = 192, kThreads = 64;

// Each thread has a column of the tallies to itself, so there are no barriers, atomics or bank conflicts.
__device__ static int majority(int (*tallies)[kThreads], const int* __restrict__ votes, int classes) {
  for (int c = 0; c < classes; ++c) tallies[c][threadIdx.x] = 0;
#pragma unroll 4
  for (int voter = 0; voter < kVoters; ++voter) ++tallies[votes[voter * kItems]][threadIdx.x];
  int winner = 0, most = 0;
  for (int c = 0; c < classes; ++c) {
    const int tally = tallies[c][threadIdx.x];
    winner = tally > most ? c : winner;
    most = max(most, tally);
  }
  return winner;
}

extern "C" __global__ void vote_planted(const int* __restrict__ votes, int* __restrict__ winners, int classes) {
  __shared__ int tallies[kMaxClasses][kThreads];  // planted: low-occupancy
  const int item = blockIdx.x * kThreads + threadIdx.x;
  winners[item] = majority(tallies, votes + item, classes);
}

extern "C" __global__ void vote_mended(const int* __restrict__ votes, int* __restrict__ winners, int classes) {
  __shared__ int tallies[kClasses][kThreads];
  const int item = blockIdx.x * kThreads + threadIdx.x;
  winners[item] = majority(tallies, votes + item, classes);
}

static Result run() {
  Buffer<int> votes(kVoters * kItems), winners(kItems);
  fill(votes, 0, kClasses);
  constexpr int kBlocks = kItems / kThreads;
  return compare(
      winners, 0, [&] { vote_planted<<<kBlocks, kThreads>>>(votes.data(), winners.data(), kClasses); },
      [&] { vote_mended<<<kBlocks, kThreads>>>(votes.data(), winners.data(), kClasses); });
}

static const Registration registration("vote", run);
