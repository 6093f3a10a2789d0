// Waits that give up, and record who waited on what. Compile with -I"$(kernelsight include)".
//
//   __global__ void kernel(kernelsight::Waiter waiter) {
//     waiter.mbarrier(&full[slot], parity);
//     waiter.flag(&ready, 1);
//   }
//
//   kernelsight::Waits waits("kernel");
//   kernel<<<grid, block, 0, stream>>>(waits.handle());
//   if (waits.finish("kernel.waits.json", stream)) ...  // then: kernelsight sync kernel.waits.json
//
// debug/waits/templates.py describes the steps of a wait, and debug/waits/stored.py the file.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace kernelsight {
namespace detail {

constexpr int64_t kGraceNs = 20000000, kBriefNs = 10000;
constexpr uint32_t kWaitCapacity = 1 << 14;

enum WaitKind : uint32_t { kNoWait, kMbarrierWait, kFlagWait };

struct WaitRecord {
  int64_t began, waited;  // %globaltimer
  uint64_t address, state;
  uint32_t block[3], warp, warps, wanted, line;
  uint32_t kind;  // written last
  char file[192];
};

// In device memory, because atomics on host memory are not safe over PCIe.
struct WaitControl {
  long long release;
  unsigned count;
};

inline std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    char escape[8];
    snprintf(escape, sizeof escape, "\\u%04x", letter);
    quoted += letter < ' ' || letter == '"' || letter == '\\' ? std::string(escape) : std::string(1, letter);
  }
  return quoted + '"';
}

}  // namespace detail

// What a kernel takes, by value, from `Waits::handle`. A wait returns false if it gave up. Carry on all the same, to
// the kernel's end: other warps may be at a __syncthreads that needs this one.
struct Waiter {
  detail::WaitControl* control;
  detail::WaitRecord* records;
  int64_t limit_ns;

#ifdef __CUDACC__
  // Until the phase of this parity is complete. The barrier is in the block's shared memory. Needs sm_80 or later.
  __device__ bool mbarrier(const void* barrier, unsigned parity, const char* file = __builtin_FILE(),
                           unsigned line = __builtin_LINE()) const {
    const unsigned address = __cvta_generic_to_shared(barrier);
    const auto done = [=] {
      unsigned complete;
      asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(complete)
                   : "r"(address), "r"(parity)
                   : "memory");
      return complete != 0;
    };
    const auto state = [=] {
#if __CUDA_ARCH__ >= 900
      // The barrier lives in a cache that loads do not see. This writes it back, and leaves its bits alone.
      asm volatile("mbarrier.inval.shared.b64 [%0]; membar.sys;" : : "r"(address) : "memory");
#endif
      return *static_cast<const volatile uint64_t*>(barrier);
    };
    return until(done, state, detail::kMbarrierWait, address, parity, file, line);
  }

  // Until the word is at least `value`. It acquires, whether the writer is this GPU, another or the host.
  __device__ bool flag(const volatile unsigned* word, unsigned value, const char* file = __builtin_FILE(),
                       unsigned line = __builtin_LINE()) const {
    const auto state = [=] {
      unsigned seen;
      asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
      return seen;
    };
    const auto done = [=] { return state() >= value; };
    return until(done, state, detail::kFlagWait, reinterpret_cast<uint64_t>(word), value, file, line);
  }

 private:
  static __device__ __forceinline__ int64_t clock_ns() {
    int64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
    return time;
  }

  template <class Done, class State>
  __device__ __forceinline__ bool until(Done done, State state, detail::WaitKind kind, uint64_t address,
                                        unsigned wanted, const char* file, unsigned line) const {
    if (done()) return true;
    for (const int64_t began = clock_ns();;) {
      const int64_t now = clock_ns(), waited = now - began;
      if (done()) return true;
      long long release = control ? *static_cast<volatile long long*>(&control->release) : 0;
      if (release && now >= release) {
        if (waited >= detail::kBriefNs) return false;
      } else if (waited >= (release ? limit_ns / 2 : limit_ns)) {
        // With nowhere to say so, giving up would pass for success.
        if (!control) __trap();
        if (!release) atomicMax(&control->release, release = now + detail::kGraceNs);
        if (volatile detail::WaitRecord* record = claim(address)) {
          record->began = began, record->waited = waited, record->state = state();
          record->wanted = wanted, record->line = line;
          publish(record, kind, file);
        }
        while (clock_ns() < release) __nanosleep(1000);
        return false;
      }
    }
  }

  // One record for the lanes that get here together and wait on one address.
  __device__ detail::WaitRecord* claim(uint64_t address) const {
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    if (__match_any_sync(__activemask(), static_cast<unsigned long long>(address)) & ((1u << thread % 32) - 1)) {
      return nullptr;
    }
    const unsigned slot = atomicAdd(&control->count, 1u);
    if (slot >= detail::kWaitCapacity) return nullptr;
    detail::WaitRecord* record = records + slot;
    record->address = address;
    record->block[0] = blockIdx.x, record->block[1] = blockIdx.y, record->block[2] = blockIdx.z;
    record->warp = thread / 32, record->warps = (blockDim.x * blockDim.y * blockDim.z + 31) / 32;
    return record;
  }

  // Of a long path, the end is kept.
  static __device__ void publish(volatile detail::WaitRecord* record, detail::WaitKind kind, const char* file) {
    size_t length = 0;
    while (file[length]) ++length;
    if (length >= sizeof record->file) file += length - sizeof record->file + 1;
    while ((*file & 0xc0) == 0x80) ++file;  // not from the middle of a UTF-8 character
    for (volatile char* to = record->file; *file;) *to++ = *file++;
    __threadfence_system();
    record->kind = kind;
    __threadfence_system();
  }
#endif
};

// Owns the records, in pinned and mapped host memory, for kernels on the current device. Once one wait has timed out
// all later ones give up at once, so use a new Waits for the next try.
class Waits {
 public:
  explicit Waits(std::string kernel, double limit_s = 2)
      : kernel_(std::move(kernel)), waiter_{nullptr, nullptr, int64_t(std::max(limit_s, 0.01) * 1e9)} {
    constexpr size_t bytes = detail::kWaitCapacity * sizeof(detail::WaitRecord);
    void *host = nullptr, *mapped = nullptr;
    int device = 0;
    status_ = cudaGetDevice(&device);
    if (!status_) status_ = cudaGetDeviceProperties(&device_, device);
    if (!status_) status_ = cudaHostAlloc(&host, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
    if (!status_) records_ = static_cast<detail::WaitRecord*>(memset(host, 0, bytes));
    if (!status_) status_ = cudaHostGetDevicePointer(&mapped, host, 0);
    if (!status_) status_ = cudaMalloc(&control_, sizeof(detail::WaitControl));
    if (!status_) status_ = cudaMemset(control_, 0, sizeof(detail::WaitControl));
    if (!status_) status_ = cudaStreamSynchronize(nullptr);
    if (status_) return;
    waiter_.control = static_cast<detail::WaitControl*>(control_);
    waiter_.records = static_cast<detail::WaitRecord*>(mapped);
  }

  // Freeing waits for the device, which a kernel that is still there would never allow.
  ~Waits() {
    if (status_ == cudaErrorNotReady) return;
    if (control_) cudaFree(control_);
    if (records_) cudaFreeHost(records_);
  }

  Waits(const Waits&) = delete;
  Waits& operator=(const Waits&) = delete;

  Waiter handle() const { return waiter_; }

  // Waits for the stream, and writes the file. Returns cudaErrorTimeout if a wait gave up, or the stream's own error.
  // cudaErrorNotReady means that a kernel is still running after `timeout_s`: end the process, which ends the kernel.
  cudaError_t finish(const std::string& path, cudaStream_t stream = nullptr, double timeout_s = 60) {
    using Clock = std::chrono::steady_clock;
    if (!waiter_.control) return status_;
    const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_s + waiter_.limit_ns / 1e9);
    while ((status_ = cudaStreamQuery(stream)) == cudaErrorNotReady && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::vector<detail::WaitRecord> records;
    for (uint32_t slot = 0; slot < detail::kWaitCapacity; ++slot) {
      if (__atomic_load_n(&records_[slot].kind, __ATOMIC_ACQUIRE)) records.push_back(records_[slot]);
    }
    const bool saved = save(path, to_json(records));
    if (status_) return status_;
    return !records.empty() ? cudaErrorTimeout : saved ? cudaSuccess : cudaErrorOperatingSystem;
  }

 private:
  std::string to_json(const std::vector<detail::WaitRecord>& records) const {
    using detail::json_string;
    int64_t first = INT64_MAX;
    for (const auto& record : records) first = std::min(first, record.began);
    const char* ending = status_ == cudaErrorNotReady ? "killed" : status_ ? "failed" : "finished";
    std::ostringstream out;
    out.imbue(std::locale::classic());
    out << R"({"format": "kernelsight-waits", "version": 1, "device": )" << json_string(device_.name)
        << R"(, "capability": )" << device_.major * 10 + device_.minor << R"(, "limit_ns": )" << waiter_.limit_ns
        << R"(, "ending": )" << json_string(ending) << R"(, "error": )"
        << (status_ ? json_string(cudaGetErrorString(status_)) : "null") << R"(, "full": )"
        << (records.size() == detail::kWaitCapacity ? "true" : "false")
        << R"(, "not_checked": ["Only the waits made through waits.cuh were bounded."], "waits": [)";
    for (const auto& record : records) {
      // Its folders may name the user.
      const std::string source(record.file, strnlen(record.file, sizeof record.file));
      out << (&record == records.data() ? "\n" : ",\n") << R"({"kernel": )" << json_string(kernel_) << R"(, "kind": )"
          << json_string(record.kind == detail::kFlagWait ? "flag" : "mbarrier") << R"(, "block": [)" << record.block[0]
          << ", " << record.block[1] << ", " << record.block[2] << R"(], "warp": )" << record.warp << R"(, "warps": )"
          << record.warps << R"(, "began_ns": )" << record.began - first << R"(, "waited_ns": )" << record.waited
          << R"(, "file": )" << json_string(source.substr(source.rfind('/') + 1)) << R"(, "line": )" << record.line
          << R"(, "wanted": )" << record.wanted << std::hex << R"(, "address": "0x)" << record.address
          << R"(", "state": "0x)" << record.state << std::dec << "\"}";
    }
    return out.str() + "]}\n";
  }

  // Records that cannot be saved go to standard error, since the hang may not come again.
  static bool save(const std::string& path, const std::string& text) {
    FILE* file = fopen(path.c_str(), "we");
    const bool written = file && fwrite(text.data(), 1, text.size(), file) == text.size();
    if (file && fclose(file) == 0 && written) return true;
    fprintf(stderr, "kernelsight: cannot write %s: %s\n%s", path.c_str(), strerror(errno), text.c_str());
    return false;
  }

  const std::string kernel_;
  Waiter waiter_;
  cudaDeviceProp device_{};
  detail::WaitRecord* records_ = nullptr;
  void* control_ = nullptr;
  cudaError_t status_;
};

}  // namespace kernelsight
