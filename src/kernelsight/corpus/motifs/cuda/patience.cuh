// Waits that end. A kernel that gives up runs on to its end, so that the process can go on to its next job.
#pragma once

#include "host.cuh"

// Far more than a wait takes, even in a deep pass.
constexpr uint64_t kPatienceNs = 4'000'000'000;

struct Patience {
  volatile int* flag;
  bool lost = false;

  // Once one wait has failed, this thread's later ones fail at once.
  template <class Done>
  __device__ __forceinline__ bool until(Done done) {
    if (lost || done()) return !lost;
    const uint64_t began = now();
    while (!done()) {
      if (int64_t(now() - began) > int64_t(kPatienceNs) && !done()) {
        *flag = 1;
        lost = true;
        break;
      }
    }
    return !lost;
  }

  static __device__ __forceinline__ uint64_t now() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  }
};

// Calls `launch(patience)` and waits. The flag is in pinned host memory, so reading it adds no copy to the trace.
template <class Launch>
void patiently(Launch launch) {
  static int* flag = nullptr;
  if (!flag) check(cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped | cudaHostAllocPortable));
  *flag = 0;
  launch(Patience{flag});
  check(cudaGetLastError());
  check(cudaStreamSynchronize(nullptr));
  require(!*flag, "the kernel gave up a wait after 4 s");
}
