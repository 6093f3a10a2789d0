// Regions inside one kernel: in each block, one warp loads the next tile while the others work on the last.
//
//   nvcc -O2 -arch=native -I"$(kernelsight include)" examples/markers.cu -o markers && kernelsight record -- ./markers
#include <cstdio>
#include <kernelsight/markers.cuh>

constexpr int kTile = 4096, kTiles = 16, kWorkers = 128, kBlocks = 512;

enum { kLoad, kWork, kWait };

__global__ void pipeline(const float* x, float* y, kernelsight::Marker everyone) {
  __shared__ float tiles[2][kTile];
  const bool producer = threadIdx.x >= kWorkers;
  // The workers keep in step, so one of their warps speaks for all.
  const kernelsight::Marker marker = everyone.when(producer || threadIdx.x < 32);
  x += blockIdx.x * kTiles * kTile;
  float sum = 0;
  for (int tile = 0; tile <= kTiles; ++tile) {
    if (producer && tile < kTiles) {
      kernelsight::Region region(marker, kLoad);
      for (int i = threadIdx.x - kWorkers; i < kTile; i += 32) tiles[tile % 2][i] = x[tile * kTile + i];
    } else if (!producer && tile > 0) {
      kernelsight::Region region(marker, kWork);
      for (int i = threadIdx.x; i < kTile; i += kWorkers) sum += tanhf(sum + tiles[(tile - 1) % 2][i]);
    }
    const auto began = marker.begin();
    __syncthreads();
    marker.end(kWait, began);
  }
  if (!producer) y[blockIdx.x * kWorkers + threadIdx.x] = sum;
}

int main() {
  float *x, *y;
  cudaMalloc(&x, kBlocks * kTiles * kTile * sizeof(float));
  cudaMalloc(&y, kBlocks * kWorkers * sizeof(float));
  cudaMemset(x, 0x3c, kBlocks * kTiles * kTile * sizeof(float));

  kernelsight::Markers markers({"load", "phase:activation", "wait"});
  for (int step = 0; step < 4; ++step) pipeline<<<kBlocks, kWorkers + 32>>>(x, y, markers.handle());
  cudaError_t status = markers.flush();
  if (!status) status = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorString(status));
  return status != cudaSuccess;
}
