// Shows your own regions inside a kernel in KernelSight's report. Compile with -I"$(kernelsight include)".
//
//   enum { kLoad, kMultiply };
//
//   __global__ void kernel(kernelsight::Marker marker) {
//     { kernelsight::Region region(marker, kLoad); ... }
//     const auto began = marker.begin(); ...; marker.end(kMultiply, began);
//   }
//
//   kernelsight::Markers markers({"load", "phase:matmul"});
//   kernel<<<grid, block, 0, stream>>>(markers.handle());
//   markers.flush(stream);
//
// record/markers.py mirrors the layouts of Record and Batch.
#pragma once

#include <cuda_runtime_api.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace kernelsight {
namespace detail {

constexpr uint32_t kMagic = 0x4b4d534b;  // "KSMK"
constexpr uint32_t kVersion = 1;

struct alignas(16) Record {
  uint64_t start, end;  // %globaltimer
  uint32_t block;
  uint32_t launch;  // the low half of %gridid, which tells one batch's launches apart
  uint16_t sm, name;
  uint16_t blocks;  // the low 16 bits. With `warps`, it helps to find the launch
  uint8_t warps, warp;
};

// In the file, each is followed by its names, every one ending in a zero, and then by its records.
struct Batch {
  uint32_t magic, version, pid, device;
  uint64_t since, until;  // on CLOCK_MONOTONIC: the launches ran between these
  uint64_t dropped;
  uint32_t records, name_bytes;
};

static_assert(sizeof(Record) == 32 && sizeof(Batch) == 48, "the file's layout is fixed");

inline uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * uint64_t(1000000000) + time.tv_nsec;
}

// The folder of the recording that is under way, or null.
inline const char* spool() {
  const char* folder = getenv("KERNELSIGHT_SPOOL");
  return folder && *folder ? folder : nullptr;
}

inline bool window_open(const std::string& spool) {
  FILE* gate = fopen((spool + "/gate").c_str(), "re");
  if (!gate) return false;
  const bool open = fgetc(gate) == '1';
  fclose(gate);
  return open;
}

}  // namespace detail

// What a kernel takes, by value. `Marker{}` records nothing, and nor does one made outside a recording.
struct Marker {
  detail::Record* records = nullptr;
  unsigned long long* count = nullptr;  // runs on past the capacity, which is how overflow is counted
  uint32_t capacity = 0;

#ifdef __CUDACC__
  // A marker that records only where the condition holds, such as in one warp of each block.
  __device__ __forceinline__ Marker when(bool condition) const { return condition ? *this : Marker{}; }

  __device__ __forceinline__ uint64_t begin() const { return records ? timer() : 0; }

  // The first of the lanes that get here together writes one record. `name` is a position in the list of names.
  __device__ __forceinline__ void end(unsigned name, uint64_t began) const {
    if (!records) return;
    const uint64_t ended = timer();
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    if (__activemask() & ((1u << thread % 32) - 1)) return;
    const unsigned long long slot = atomicAdd(count, 1ull);
    if (slot >= capacity) return;
    uint32_t sm;
    uint64_t launch;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    asm volatile("mov.u64 %0, %%gridid;" : "=l"(launch));
    records[slot] = {began,
                     ended,
                     (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x,
                     uint32_t(launch),
                     uint16_t(sm),
                     uint16_t(name),
                     uint16_t(gridDim.x * gridDim.y * gridDim.z),
                     uint8_t((blockDim.x * blockDim.y * blockDim.z + 31) / 32),
                     uint8_t(thread / 32)};
  }

 private:
  // The clobber keeps the compiler from moving loads and stores across the region's edge.
  static __device__ __forceinline__ uint64_t timer() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
    return time;
  }
#endif
};

#ifdef __CUDACC__
// A region that lasts until the end of the scope.
class Region {
 public:
  __device__ __forceinline__ Region(const Marker& marker, unsigned name)
      : marker_(marker), name_(name), began_(marker.begin()) {}
  __device__ __forceinline__ ~Region() { marker_.end(name_, began_); }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

 private:
  const Marker marker_;
  const unsigned name_;
  const uint64_t began_;
};
#endif

// Names the regions, and owns room for `capacity` records of 32 bytes on the current device. Use each from one thread.
class Markers {
 public:
  explicit Markers(const std::vector<std::string>& names, uint32_t capacity = 1 << 18) : created_(detail::now()) {
    for (const std::string& name : names) names_.append(name.c_str()).push_back('\0');
    void* memory = nullptr;
    status_ = cudaGetDevice(&device_);
    // The count takes the place of one more record.
    if (!status_) status_ = cudaMalloc(&memory, (capacity + size_t(1)) * sizeof(detail::Record));
    if (status_) return;
    auto* records = static_cast<detail::Record*>(memory);
    marker_.records = records;
    marker_.count = reinterpret_cast<unsigned long long*>(records + capacity);
    marker_.capacity = capacity;
    status_ = clear(nullptr);
  }

  ~Markers() {
    if (unflushed_ && cudaDeviceSynchronize() == cudaSuccess) flush();
    if (marker_.records) cudaFree(marker_.records);
  }

  Markers(const Markers&) = delete;
  Markers& operator=(const Markers&) = delete;

  // For a kernel's argument. It makes no CUDA call, so it is safe while a graph is being captured.
  Marker handle() {
    if (status_ || !detail::spool()) return {};
    if (!unflushed_) arm();
    unflushed_ = true;
    return marker_;
  }

  // Waits for the stream, and appends what its kernels wrote to the recording. Outside one it returns at once.
  cudaError_t flush(cudaStream_t stream = nullptr) {
    if (status_ || !since_ || !(unflushed_ || detail::spool())) return status_;
    unsigned long long count = 0;
    if (const cudaError_t error = read(&count, marker_.count, sizeof count, stream)) return error;
    const uint64_t until = detail::now();
    const char* spool = detail::spool();
    if (count && spool && (was_open_ || detail::window_open(spool))) {
      std::vector<detail::Record> records(std::min<unsigned long long>(count, marker_.capacity));
      const size_t bytes = records.size() * sizeof(detail::Record);
      if (const cudaError_t error = read(records.data(), marker_.records, bytes, stream)) return error;
      append(spool, until, records, count - records.size());
    }
    // A handle may be kept, as a graph keeps it, and be used again with no call of `handle`.
    arm();
    unflushed_ = false;
    return count ? clear(stream) : cudaSuccess;
  }

 private:
  void arm() {
    since_ = detail::now();
    was_open_ = detail::spool() && detail::window_open(detail::spool());
  }

  static cudaError_t read(void* to, const void* from, size_t bytes, cudaStream_t stream) {
    const cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream);
    return error ? error : cudaStreamSynchronize(stream);
  }

  // It waits, because the next kernel may be on another stream.
  cudaError_t clear(cudaStream_t stream) {
    const cudaError_t error = cudaMemsetAsync(marker_.count, 0, sizeof *marker_.count, stream);
    return error ? error : cudaStreamSynchronize(stream);
  }

  void append(const std::string& spool, uint64_t until, const std::vector<detail::Record>& records, uint64_t dropped) {
    // Nothing may follow a torn batch.
    if (spool == failed_spool_) return;
    const detail::Batch batch{
        detail::kMagic, detail::kVersion, uint32_t(getpid()),       uint32_t(device_),      since_,
        until,          dropped,          uint32_t(records.size()), uint32_t(names_.size())};
    const std::string path = spool + "/markers-" + std::to_string(created_) + "-" + std::to_string(batch.pid) + "-" +
                             std::to_string(reinterpret_cast<uintptr_t>(this));
    FILE* file = fopen(path.c_str(), "ae");
    const bool written = file && fwrite(&batch, sizeof batch, 1, file) == 1 &&
                         fwrite(names_.data(), 1, names_.size(), file) == names_.size() &&
                         fwrite(records.data(), sizeof(detail::Record), records.size(), file) == records.size();
    if (file && fclose(file) == 0 && written) return;
    fprintf(stderr, "kernelsight: device markers are not recorded: %s\n", strerror(errno));
    failed_spool_ = spool;
  }

  const uint64_t created_;
  std::string names_, failed_spool_;
  Marker marker_;
  cudaError_t status_;
  int device_ = 0;
  uint64_t since_ = 0;
  bool unflushed_ = false, was_open_ = false;
};

}  // namespace kernelsight
