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
#include <sys/syscall.h>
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
  uint32_t magic = kMagic, version = kVersion;
  uint32_t pid, thread, device, records, name_bytes, unused;
  // On CLOCK_MONOTONIC. The marked kernels were launched between the first two, and read_clock between the last two.
  uint64_t since, until, launched;
  uint64_t clock;  // what read_clock saw, or 0
  uint64_t dropped;
};

static_assert(sizeof(Record) == 32 && sizeof(Batch) == 72, "the file's layout is fixed");

#ifdef __CUDACC__
// The clobber keeps the compiler from moving loads and stores across a region's edge.
__device__ __forceinline__ uint64_t timer() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
  return time;
}

// The recording times this kernel on its own clock, which ties the two together. A template may be defined in a header.
template <typename Time>
__global__ void read_clock(Time* time) {
  *time = timer();
}

inline bool launch_clock(unsigned long long* time, cudaStream_t stream) {
  void* arguments[] = {&time};
  const void* kernel = reinterpret_cast<const void*>(read_clock<unsigned long long>);
  return cudaLaunchKernel(kernel, dim3(1), dim3(1), arguments, 0, stream) == cudaSuccess;
}
#else
inline bool launch_clock(unsigned long long*, cudaStream_t) { return false; }
#endif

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

  __device__ __forceinline__ uint64_t begin() const { return records ? detail::timer() : 0; }

  // The first of the lanes that get here together writes one record. `name` is a position in the list of names.
  __device__ __forceinline__ void end(unsigned name, uint64_t began) const {
    if (!records) return;
    const uint64_t ended = detail::timer();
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
    // The count and the clock's reading take the place of one more record.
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
    const char* spool = detail::spool();
    if (count && spool && (was_open_ || detail::window_open(spool))) {
      if (const cudaError_t error = save(spool, count, stream)) return error;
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

  cudaError_t save(const std::string& spool, unsigned long long count, cudaStream_t stream) {
    std::vector<detail::Record> records(std::min<unsigned long long>(count, marker_.capacity));
    detail::Batch batch{};
    batch.pid = getpid();
    batch.thread = syscall(SYS_gettid);
    batch.device = device_;
    batch.records = records.size();
    batch.name_bytes = names_.size();
    batch.dropped = count - records.size();
    batch.since = since_;
    batch.until = detail::now();
    unsigned long long* clock = marker_.count + 1;
    const bool timed = detail::launch_clock(clock, stream);
    batch.launched = detail::now();
    cudaError_t error = timed ? read(&batch.clock, clock, sizeof batch.clock, stream) : cudaSuccess;
    if (!error) error = read(records.data(), marker_.records, records.size() * sizeof(detail::Record), stream);
    if (!error) append(spool, batch, records);
    return error;
  }

  void append(const std::string& spool, const detail::Batch& batch, const std::vector<detail::Record>& records) {
    // Nothing may follow a torn batch.
    if (spool == failed_spool_) return;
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
