// Linked with examples/waits.cu in place of the CUDA runtime. Its "launch" makes up one record, as ENDING directs.
#include <cstdlib>
#include <kernelsight/waits.cuh>

static kernelsight::detail::WaitRecord* records;

extern "C" {
cudaError_t __wrap_cudaGetDevice(int*) { return cudaSuccess; }
cudaError_t __wrap_cudaGetLastError() { return cudaSuccess; }
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t __wrap_cudaMemset(void* to, int byte, size_t size) { return memset(to, byte, size), cudaSuccess; }
cudaError_t __wrap_cudaMalloc(void** to, size_t size) { return *to = malloc(size), cudaSuccess; }
cudaError_t __wrap_cudaFree(void* memory) { return free(memory), cudaSuccess; }
cudaError_t __wrap_cudaFreeHost(void* memory) { return free(memory), cudaSuccess; }
cudaError_t __wrap_cudaHostGetDevicePointer(void** to, void* host, unsigned) { return *to = host, cudaSuccess; }

cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  strcpy(device->name, "made up");
  device->major = 9;
  return cudaSuccess;
}

cudaError_t __wrap_cudaHostAlloc(void** to, size_t size, unsigned flags) {
  *to = records = static_cast<kernelsight::detail::WaitRecord*>(memset(malloc(size), 0xff, size));
  return flags & cudaHostAllocMapped ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t __wrap_cudaStreamQuery(cudaStream_t) {
  const std::string ending = getenv("ENDING");
  if (ending == "healthy") return cudaSuccess;
  records[0] = {77,          500, 0x400, 0x7ffff800001fffbe, {1, 2, 3}, 1, 2, 0, 24, kernelsight::detail::kMbarrierWait,
                "a\"\\\n.cu"};
  return ending == "failed" ? cudaErrorLaunchFailure : cudaSuccess;
}
}
