// A hand-over that would hang: the barrier counts 33 arrivals, and the producer warp has 32 lanes. Pass 32 to mend it.
//
//   nvcc -O2 -arch=native -I"$(kernelsight include)" examples/waits.cu -o waits
//   ./waits; kernelsight sync hand_over.waits.json
#include <cuda_awbarrier_primitives.h>

#include <cstdio>
#include <cstdlib>
#include <kernelsight/waits.cuh>

__global__ void hand_over(float* y, unsigned arrivals, kernelsight::Waiter waiter) {
  __shared__ __mbarrier_t full;
  __shared__ unsigned taken;
  __shared__ float tile[32];
  if (threadIdx.x == 0) {
    __mbarrier_init(&full, arrivals);
    taken = 0;
  }
  __syncthreads();
  if (threadIdx.x < 32) {
    tile[threadIdx.x] = threadIdx.x;
    __mbarrier_arrive(&full);
    waiter.flag(&taken, 32);
  } else {
    waiter.mbarrier(&full, 0);
    y[blockIdx.x * 32 + threadIdx.x - 32] = tile[threadIdx.x - 32];
    atomicAdd(&taken, 1);
  }
}

int main(int count, char** arguments) {
  float* y;
  cudaMalloc(&y, 4 * 32 * sizeof(float));
  kernelsight::Waits waits("hand_over", 0.5);
  hand_over<<<4, 64>>>(y, count > 1 ? atoi(arguments[1]) : 33, waits.handle());
  cudaError_t status = cudaGetLastError();
  if (!status) status = waits.finish("hand_over.waits.json");
  printf("%s\n", cudaGetErrorString(status));
  return status != cudaSuccess;
}
