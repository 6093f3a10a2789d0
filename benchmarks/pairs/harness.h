// What the pairs share: device buffers, their inputs, and timing a planted kernel against its mended twin.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#define CHECK(call) check_status((call), #call)

inline void check_status(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(status));
}

constexpr int kWarp = 32;
constexpr int kLaunches = 5;

struct Result {
  float planted_us;
  float mended_us;
  bool agree;
};

// Each file defines one at namespace scope, so that a pair is added without touching any other file.
struct Registration {
  Registration(const char* name, Result (*run)());
};

// For destructors, which must not throw.
void warn_on_failure(cudaError_t status, const char* call);

template <typename T>
class Buffer {
 public:
  explicit Buffer(size_t size) : size_(size) { CHECK(cudaMalloc(&data_, size * sizeof(T))); }
  ~Buffer() { warn_on_failure(cudaFree(data_), "cudaFree"); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  T* data() const { return data_; }
  size_t size() const { return size_; }

  template <typename Wide>
  Wide* as() const {
    return reinterpret_cast<Wide*>(data_);
  }

  // Everything when small; otherwise evenly spaced runs that include both ends, where index mistakes show.
  std::vector<T> sample() const {
    constexpr size_t kRuns = 16, kRun = 16384;
    std::vector<T> host(std::min(size_, kRuns * kRun));
    if (host.size() == size_) {
      CHECK(cudaMemcpy(host.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost));
      return host;
    }
    for (size_t run = 0; run < kRuns; ++run) {
      const size_t start = (size_ - kRun) * run / (kRuns - 1);
      CHECK(cudaMemcpy(&host[run * kRun], data_ + start, kRun * sizeof(T), cudaMemcpyDeviceToHost));
    }
    return host;
  }

 private:
  T* data_ = nullptr;
  size_t size_;
};

class Event {
 public:
  Event() { CHECK(cudaEventCreate(&event_)); }
  ~Event() { warn_on_failure(cudaEventDestroy(event_), "cudaEventDestroy"); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  operator cudaEvent_t() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

template <typename T>
__global__ void fill_uniform(T* data, size_t size, float low, float high, unsigned seed) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
    unsigned bits = static_cast<unsigned>(i) + seed * 0x9e3779b9u;
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
    // Only 16 bits, so that rounding never reaches `high`: some kernels index by these values.
    data[i] = static_cast<T>(low + (high - low) * ((bits >> 16) / 65536.0f));
  }
}

template <typename T>
void fill(Buffer<T>& buffer, float low, float high, unsigned seed = 1) {
  fill_uniform<<<2048, 256>>>(buffer.data(), buffer.size(), low, high, seed);
  CHECK(cudaGetLastError());
}

template <typename T, typename Launch>
float median_us(Buffer<T>& output, Launch launch) {
  Event start, stop;
  float ms[kLaunches];
  for (float& elapsed : ms) {
    // Some outputs accumulate, and no twin may pass on what the planted kernel left behind.
    CHECK(cudaMemset(output.data(), 0, output.size() * sizeof(T)));
    CHECK(cudaEventRecord(start));
    launch();
    CHECK(cudaGetLastError());
    CHECK(cudaEventRecord(stop));
    CHECK(cudaEventSynchronize(stop));
    CHECK(cudaEventElapsedTime(&elapsed, start, stop));
  }
  std::sort(ms, ms + kLaunches);
  return 1000 * ms[kLaunches / 2];
}

// The tolerance is absolute for small values and relative for large ones. NaNs and untouched outputs disagree.
template <typename T>
bool agree(const std::vector<T>& planted, const std::vector<T>& mended, double tolerance) {
  const auto close = [=](double a, double b) { return std::abs(a - b) <= tolerance * (1 + std::abs(b)); };
  return std::equal(planted.begin(), planted.end(), mended.begin(), close) &&
         std::any_of(mended.begin(), mended.end(), [](T value) { return value != 0; });
}

template <typename T, typename Planted, typename Mended>
Result compare(Buffer<T>& output, double tolerance, Planted planted, Mended mended) {
  const float planted_us = median_us(output, planted);
  const std::vector<T> planted_output = output.sample();
  const float mended_us = median_us(output, mended);
  return {planted_us, mended_us, agree(planted_output, output.sample(), tolerance)};
}

__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(0xffffffffu, value, offset);
  return value;
}
