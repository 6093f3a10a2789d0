// A plain CUDA program: one kernel that fills the memory bus, one with too few blocks, one with a nearly empty last
// wave.
//
//   nvcc -O2 -arch=native examples/plain.cu -o plain && kernelsight record -- ./plain
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

__global__ void vector_add(const float4* x, float4* y) {
  const size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  const float4 a = x[i], b = y[i];
  y[i] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__global__ void reduce_sum(const float* x, float* sums, int count) {
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += x[i];
  atomicAdd(sums + blockIdx.x, sum);
}

__global__ void iterate(float* y) {
  float value = threadIdx.x;
  for (int i = 0; i < 8192; ++i) value = value * 0.999f + 0.5f;
  y[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

int main() {
  constexpr int kCount = 1 << 26;
  int sms = 0, resident = 0;
  float *x, *y;
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, iterate, 1024, 0);
  for (float** array : {&x, &y}) {
    cudaMalloc(array, kCount * sizeof(float));
    cudaMemset(*array, 0x3c, kCount * sizeof(float));
  }
  for (int step = 0; step < 2000; ++step) {
    nvtxRangePushA("step");
    vector_add<<<kCount / 4 / 256, 256>>>(reinterpret_cast<float4*>(x), reinterpret_cast<float4*>(y));
    reduce_sum<<<4, 256>>>(x, y, kCount / 32);
    iterate<<<sms * resident + 1, 1024>>>(y);
    nvtxRangePop();
  }
  const cudaError_t status = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorString(status));
  return status != cudaSuccess;
}
