// The host half of markers.cuh on the stand-in. The runtime's calls are diverted here with the linker's --wrap, and
// `marked_launch` writes what a kernel would, on a timer that is far from the host's clock.
#include <kernelsight/markers.cuh>
#include <memory>

extern "C" {

void rig_launch(int kernel, uint64_t ns, int stream);
void rig_sync(int stream);
uint64_t rig_busy_until(int stream);
}

namespace {

constexpr uint64_t kTimerAhead = 1'700'000'000'000'000'000;
std::unique_ptr<kernelsight::Markers> markers;
uint32_t launches;

}  // namespace

extern "C" {

cudaError_t __wrap_cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t __wrap_cudaMalloc(void** memory, size_t bytes) { return *memory = malloc(bytes), cudaSuccess; }
cudaError_t __wrap_cudaFree(void* memory) { return free(memory), cudaSuccess; }
cudaError_t __wrap_cudaDeviceSynchronize() { return rig_sync(0), cudaSuccess; }
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t) { return rig_sync(0), cudaSuccess; }

cudaError_t __wrap_cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  return memset(to, value, bytes), cudaSuccess;
}

cudaError_t __wrap_cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return memcpy(to, from, bytes), cudaSuccess;
}

// Only read_clock is launched this way.
cudaError_t __wrap_cudaLaunchKernel(const void*, dim3, dim3, void** arguments, size_t, cudaStream_t) {
  rig_launch(2, 2000, 0);
  **static_cast<uint64_t**>(arguments[0]) = rig_busy_until(0) - 1000 + kTimerAhead;
  return cudaSuccess;
}

void marked_open(uint32_t capacity) { markers.reset(new kernelsight::Markers({"load", "phase:matmul"}, capacity)); }
void marked_close() { markers.reset(); }
int marked_flush() { return markers->flush(); }

// Alpha for 100 us. Each of its six blocks loads from 2 to 12 us, and multiplies from 7 to 47. Returns whether it
// marked.
bool marked_launch() {
  const kernelsight::Marker marker = markers->handle();
  rig_launch(0, 100'000, 0);
  if (!marker.records) return false;
  const uint64_t start = rig_busy_until(0) - 100'000 + kTimerAhead;
  ++launches;
  for (uint16_t block = 0; block < 6; ++block) {
    for (uint8_t warp = 0; warp < 2; ++warp) {
      const uint64_t slot = (*marker.count)++;
      if (slot >= marker.capacity) continue;
      const uint64_t began = start + (warp ? 7'000 : 2'000), ended = start + (warp ? 47'000 : 12'000);
      marker.records[slot] = {began, ended, block, launches, uint16_t(10 + block), warp, 6, 2, warp};
    }
  }
  return true;
}

}  // extern "C"
