#include "collector/activity.h"

#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "collector/host.h"
#include "collector/nodes.h"
#include "collector/sharing.h"

namespace ks::activity {
namespace {

// Later versions of these records only add fields at the end, so CUPTI 12's layouts read 13's too.
using KernelRecord = CUpti_ActivityKernel9;
using CopyRecord = CUpti_ActivityMemcpy5;
using PeerCopyRecord = CUpti_ActivityMemcpyPtoP4;
using MemsetRecord = CUpti_ActivityMemset4;

constexpr size_t kBufferBytes = 256 << 10;
constexpr size_t kMaxShapes = 1 << 16;
constexpr uint64_t kWithheldNs = 200'000'000;
constexpr uint64_t kClockSlackNs = 1'000'000'000;

struct Loan {
  uint64_t since;
  CUpti_Activity* last_kept;
};

struct Activity {
  Library cupti;
  decltype(cuptiActivityGetNextRecord)* next_record;
  size_t max_buffers;
  uint64_t began;

  // Launching threads ask for buffers, and must not wait while records are being parsed.
  std::mutex pool_mutex;
  std::vector<uint8_t*> spare;
  std::unordered_map<uint8_t*, Loan> loans;

  std::mutex mutex;
  Batch pending;
  std::unordered_map<std::string, uint32_t> shape_ids;
  uint32_t shape_count = 0;
  std::set<uint32_t> devices, described;

  std::atomic<bool> used{false};
  std::vector<std::pair<Device, std::string>> visible;
};
Activity* self;

std::string demangled(const char* symbol) {
  if (strncmp(symbol, "_Z", 2) != 0) return symbol;  // a C kernel named `f` would come back as `float`
  std::unique_ptr<char, decltype(&free)> name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), free);
  return name ? name.get() : symbol;
}

uint32_t shape_id(const KernelRecord& r) {
  Shape shape{0,
              0,
              {uint32_t(r.gridX), uint32_t(r.gridY), uint32_t(r.gridZ)},
              {uint32_t(r.blockX), uint32_t(r.blockY), uint32_t(r.blockZ)},
              {r.clusterX, r.clusterY, r.clusterZ},
              r.registersPerThread,
              uint32_t(r.staticSharedMemory),
              uint32_t(r.dynamicSharedMemory),
              r.localMemoryPerThread};
  const char* symbol = r.name ? r.name : "";
  auto key = std::string(reinterpret_cast<const char*>(&shape), sizeof shape) + symbol;
  if (auto found = self->shape_ids.find(key); found != self->shape_ids.end()) return found->second;
  if (self->shape_ids.size() >= kMaxShapes) self->shape_ids.clear();
  shape.name = host::intern(demangled(symbol));
  shape.symbol = host::intern(symbol);
  self->pending.shapes.push_back(shape);
  return self->shape_ids[std::move(key)] = self->shape_count++;
}

void keep_fields(const KernelRecord& r, const Work& work) { self->pending.launches.push_back({work, shape_id(r)}); }
void keep_fields(const MemsetRecord& r, const Work& work) {
  self->pending.transfers.push_back({work, r.bytes, kMemset, false});
}
template <typename Copy>
void keep_fields(const Copy& r, const Work& work) {
  const bool pageable =
      r.srcKind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE || r.dstKind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  self->pending.transfers.push_back({work, r.bytes, r.copyKind, pageable});
}

// A record in a buffer that CUPTI still holds may yet get its times. One that it has delivered never will.
enum class Stage { Withheld, Delivered };

// Returns whether the record was kept.
template <typename Record>
bool keep_as(const CUpti_Activity& record, Stage stage, uint64_t now) {
  const auto& r = reinterpret_cast<const Record&>(record);
  const bool timed =
      r.start && r.start + kClockSlackNs >= self->began && r.start <= r.end && r.end <= now + kClockSlackNs;
  if (!timed && stage == Stage::Withheld) return false;
  if (self->pending.launches.size() + self->pending.transfers.size() >= kMaxPending) {
    ++self->pending.dropped;
    return true;
  }
  self->devices.insert(r.deviceId);
  keep_fields(r, {timed ? r.start : 0, timed ? r.end : 0, r.correlationId, r.streamId, r.graphId, r.deviceId,
                  nodes::origin_of(r.graphNodeId)});
  return true;
}

bool keep(const CUpti_Activity& record, Stage stage, uint64_t now) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return keep_as<KernelRecord>(record, stage, now);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return keep_as<CopyRecord>(record, stage, now);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return keep_as<PeerCopyRecord>(record, stage, now);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return keep_as<MemsetRecord>(record, stage, now);
    default:
      return false;
  }
}

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  std::lock_guard lock(self->pool_mutex);
  self->used = true;
  *buffer = nullptr;  // refused, CUPTI counts the record as dropped
  if (!self->spare.empty()) {
    *buffer = self->spare.back();
    self->spare.pop_back();
  } else if (self->loans.size() < self->max_buffers) {
    *buffer = static_cast<uint8_t*>(calloc(1, kBufferBytes));
  }
  if (*buffer) self->loans[*buffer] = {now_ns(), nullptr};
  *size = *buffer ? kBufferBytes : 0;
  *max_records = 0;
}

Loan* find_loan(uint8_t* buffer) {
  std::lock_guard lock(self->pool_mutex);
  const auto found = self->loans.find(buffer);
  return found == self->loans.end() ? nullptr : &found->second;
}

bool take_buffer(uint8_t* buffer, size_t valid) {
  std::lock_guard lock(self->mutex);
  const Loan* loan = find_loan(buffer);
  if (!loan) return false;
  const uint64_t now = now_ns();
  CUpti_Activity* record = loan->last_kept;
  while (self->next_record(buffer, valid, &record) == CUPTI_SUCCESS) keep(*record, Stage::Delivered, now);
  std::lock_guard pool_lock(self->pool_mutex);
  self->loans.erase(buffer);
  self->spare.push_back(buffer);
  return true;
}

bool all_returned() {
  std::lock_guard lock(self->pool_mutex);
  return self->loans.empty();
}

// CUPTI withholds a whole buffer while one kernel in it runs, and forcing a flush loses that kernel's times. But a
// flush does complete the records before it in place, and the memory is ours.
void salvage_withheld() {
  const uint64_t now = now_ns();
  std::vector<std::pair<uint8_t*, Loan*>> withheld;
  {
    std::lock_guard lock(self->pool_mutex);
    for (auto& [buffer, loan] : self->loans) {
      if (loan.since + kWithheldNs < now) withheld.emplace_back(buffer, &loan);
    }
  }
  for (auto [buffer, loan] : withheld) {
    // The walk stops at an unfinished record, which has no kind yet, or at one whose times are being converted.
    CUpti_Activity* record = loan->last_kept;
    while (self->next_record(buffer, kBufferBytes, &record) == CUPTI_SUCCESS && keep(*record, Stage::Withheld, now)) {
      loan->last_kept = record;
    }
  }
}

// With their names. None until cuInit has returned.
std::vector<std::pair<Device, std::string>> visible_devices() {
  const Library cuda("libcuda.so.1");
  int count = 0;
  if (!cuda || KS_SYMBOL(cuda, cuDeviceGetCount)(&count) != CUDA_SUCCESS) return {};
  std::vector<std::pair<Device, std::string>> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Device device{};
    char name[256] = "";
    KS_SYMBOL(cuda, cuDeviceGetName)(name, sizeof name, ordinal);
    KS_SYMBOL(cuda, cuDeviceGetUuid_v2)(reinterpret_cast<CUuuid*>(device.uuid), ordinal);
    const auto attribute = KS_SYMBOL(cuda, cuDeviceGetAttribute);
    attribute(&device.sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal);
    attribute(&device.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal);
    attribute(&device.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal);
    attribute(&device.memory_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, ordinal);
    attribute(&device.bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, ordinal);
    devices.emplace_back(device, name);
  }
  return devices;
}

}  // namespace

void begin(const Library& cupti, size_t buffer_bytes) {
  if (!self) self = new Activity;
  self->cupti = cupti;
  self->next_record = KS_SYMBOL(cupti, cuptiActivityGetNextRecord);
  self->max_buffers = std::max<size_t>(buffer_bytes / kBufferBytes, 1);
  self->pending = {};
  self->loans.clear();  // any that an earlier recording never got back
  self->used = false;
  self->shape_ids.clear();
  self->shape_count = 0;
  self->devices = self->described = {};
  self->began = now_ns();
  sharing::begin(cupti, {lend_buffer, take_buffer, all_returned});
}

bool drain(Batch& batch, bool last) {
  // Asked early, since the driver may have shut down by the time a short program's work is reported.
  if (self->visible.empty()) self->visible = visible_devices();
  if (!self->used) return true;

  sharing::flush(last);
  size_t dropped = 0;
  KS_SYMBOL(self->cupti, cuptiActivityGetNumDroppedRecords)(nullptr, 0, &dropped);

  std::unique_lock lock(self->mutex);
  salvage_withheld();
  batch.shapes.swap(self->pending.shapes);
  batch.launches.swap(self->pending.launches);
  batch.transfers.swap(self->pending.transfers);
  batch.dropped += dropped + std::exchange(self->pending.dropped, 0);
  const auto devices = self->devices;
  lock.unlock();

  for (uint32_t ordinal : devices) {
    if (!self->described.insert(ordinal).second) continue;
    auto [device, name] = ordinal < self->visible.size() ? self->visible[ordinal] : std::pair<Device, std::string>{};
    device.ordinal = ordinal;
    device.name = host::intern(name);
    batch.devices.push_back(device);
  }
  return all_returned();
}

}  // namespace ks::activity
