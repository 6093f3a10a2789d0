// Stands in for libcuda and CUPTI's tracing, as they behave on a real GPU: the tests that use the rig run on both.
//
// FAKE_GPUS sets how many GPUs there are, FAKE_SEED makes their UUIDs, FAKE_CUPTI_VERSION sets CUPTI's version, and
// FAKE_TAKEN makes CUPTI belong to another profiler.
#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <vector>

#include "ranges.h"

int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

namespace {

struct Unfinished {
  uint32_t* kind_field;
  CUpti_ActivityKind kind;
  uint64_t end;
};

struct Buffer {
  uint8_t* data;
  size_t size, used;
  std::vector<Unfinished> unfinished;
};

const char* const kDriverCalls[] = {
    "", "cuLaunchKernel", "cuGraphLaunch", "cuStreamSynchronize", "cuProfilerStart", "cuProfilerStop"};
const char* const kRuntimeCalls[] = {
    "", "cudaMemcpyAsync_v3020", "cudaMemsetAsync_v3020", "cudaStreamSynchronize_v3020", "", ""};
const char* const kKernels[] = {"_Z5alpham", "_Z4betam", "_Z5deltam"};

std::recursive_mutex& mutex = *new std::recursive_mutex;
auto& buffers = *new std::list<Buffer>;
auto& kinds = *new std::set<int>;
bool enabled_calls[3][6];
CUpti_CallbackFunc subscriber;
CUpti_BuffersCallbackRequestFunc request;
CUpti_BuffersCallbackCompleteFunc complete;
uint64_t busy_until[2];
uint32_t correlation, device;
size_t dropped;

uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

template <typename Body>
void call(CUpti_CallbackDomain domain, uint32_t id, const char* name, Body body) {
  CUpti_CallbackData data{};
  data.functionName = name;
  data.correlationId = __atomic_add_fetch(&correlation, 1, __ATOMIC_RELAXED);
  if (subscriber && enabled_calls[domain][id]) subscriber(nullptr, domain, id, &data);
  body(data.correlationId);
  data.callbackSite = CUPTI_API_EXIT;
  if (subscriber && enabled_calls[domain][id]) subscriber(nullptr, domain, id, &data);
}

// A record has no kind until a flush finds that its work, and all that was launched before, has finished.
template <typename Record>
void enqueue(CUpti_ActivityKind kind, Record record, uint32_t id, uint64_t ns, int stream) {
  std::lock_guard lock(mutex);
  record.start = std::max(now() + 2000, busy_until[stream] + 500);
  record.end = busy_until[stream] = record.start + ns;
  record.correlationId = id;
  record.streamId = 7 + stream;
  record.deviceId = device;
  if (!kinds.count(kind)) return;
  if (buffers.empty() || buffers.back().used + sizeof record > buffers.back().size) {
    Buffer buffer{};
    size_t most;
    request(&buffer.data, &buffer.size, &most);
    if (!buffer.data) return void(++dropped);
    memset(buffer.data, 0, buffer.size);
    buffers.push_back(buffer);
  }
  Buffer& buffer = buffers.back();
  void* place = memcpy(buffer.data + buffer.used, &record, sizeof record);
  buffer.unfinished.push_back({static_cast<uint32_t*>(place), kind, record.end});
  buffer.used += sizeof record;
}

void enqueue_kernel(int kernel, uint32_t id, uint64_t ns, int stream, uint32_t graph) {
  CUpti_ActivityKernel10 record{};
  record.name = kKernels[kernel];
  record.gridX = 3, record.gridY = 2, record.blockX = 64, record.gridZ = record.blockY = record.blockZ = 1;
  record.dynamicSharedMemory = 128, record.registersPerThread = 16, record.graphId = graph;
  enqueue(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, record, id, ns, stream);
}

size_t size_of(uint32_t kind) {
  return kind == CUPTI_ACTIVITY_KIND_MEMCPY   ? sizeof(CUpti_ActivityMemcpy6)
         : kind == CUPTI_ACTIVITY_KIND_MEMSET ? sizeof(CUpti_ActivityMemset4)
                                              : sizeof(CUpti_ActivityKernel10);
}

}  // namespace

extern "C" {

void rig_init(int ordinal) {
  cuInit(0);
  device = ordinal;
}

void rig_launch(int kernel, uint64_t ns, int stream) {
  call(CUPTI_CB_DOMAIN_DRIVER_API, 1, "cuLaunchKernel",
       [&](uint32_t id) { enqueue_kernel(kernel, id, ns, stream, 0); });
}

void rig_graph(int replays) {
  for (int captured = 0; captured < 3; ++captured)
    call(CUPTI_CB_DOMAIN_DRIVER_API, 1, "cuLaunchKernel", [](uint32_t) {});
  for (int i = 0; i < replays; ++i) {
    call(CUPTI_CB_DOMAIN_DRIVER_API, 2, "cuGraphLaunch", [](uint32_t id) {
      for (int kernel = 0; kernel < 3; ++kernel) enqueue_kernel(kernel, id, 1000, 0, 2);
    });
  }
}

void rig_copy(uint64_t bytes) {
  CUpti_ActivityMemcpy6 record{};
  record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, record.bytes = bytes;
  record.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  call(CUPTI_CB_DOMAIN_RUNTIME_API, 1, "cudaMemcpyAsync",
       [&](uint32_t id) { enqueue(CUPTI_ACTIVITY_KIND_MEMCPY, record, id, 5000, 0); });
}

void rig_memset(uint64_t bytes) {
  CUpti_ActivityMemset4 record{};
  record.bytes = bytes;
  call(CUPTI_CB_DOMAIN_RUNTIME_API, 2, "cudaMemsetAsync",
       [&](uint32_t id) { enqueue(CUPTI_ACTIVITY_KIND_MEMSET, record, id, 2000, 0); });
}

void rig_sync(int stream) {
  call(CUPTI_CB_DOMAIN_RUNTIME_API, 3, "cudaStreamSynchronize", [&](uint32_t) {
    call(CUPTI_CB_DOMAIN_DRIVER_API, 3, "cuStreamSynchronize", [&](uint32_t) {
      while (now() < busy_until[stream]) usleep(50);
    });
  });
}

void rig_profiler(int on) {
  call(CUPTI_CB_DOMAIN_DRIVER_API, on ? 4 : 5, "", [](uint32_t) {});
}

CUresult cuInit(unsigned) {
  static pid_t injected;
  const char* tool = getenv("CUDA_INJECTION64_PATH");
  if (tool && !injected) {
    injected = getpid();
    reinterpret_cast<int (*)()>(dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
  }
  return setting("FAKE_GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) { return *version = 13000, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = setting("FAKE_GPUS", 1), CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return strcpy(name, "Fake GPU"), CUDA_SUCCESS; }

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice ordinal) {
  const int parts[4] = {setting("FAKE_SEED", 0), ordinal + setting("FAKE_FIRST_GPU", 0)};
  return memcpy(uuid, parts, sizeof parts), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT       ? 132
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
                                                                       : 0;
  return CUDA_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  return *version = setting("FAKE_CUPTI_VERSION", 130001), CUPTI_SUCCESS;
}
CUptiResult cuptiGetResultString(CUptiResult, const char** text) { return *text = "a fake error", CUPTI_SUCCESS; }
CUptiResult cuptiGetLastError() { return CUPTI_SUCCESS; }
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return subscriber = nullptr, CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc) { return CUPTI_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  if (subscriber || setting("FAKE_TAKEN", 0)) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&subscriber);
  return subscriber = callback, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  if (id > 5) return CUPTI_ERROR_INVALID_PARAMETER;
  return *name = (domain == CUPTI_CB_DOMAIN_DRIVER_API ? kDriverCalls : kRuntimeCalls)[id], CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return enabled_calls[domain][id] = on, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lend,
                                           CUpti_BuffersCallbackCompleteFunc take) {
  return request = lend, complete = take, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  std::lock_guard lock(mutex);
  return kinds.insert(kind), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  std::lock_guard lock(mutex);
  return kinds.erase(kind), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* count) {
  std::lock_guard lock(mutex);
  return *count = dropped, dropped = 0, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* data, size_t valid, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + size_of((*record)->kind) : data;
  if (next >= data + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return (*record)->kind ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_KIND;
}

CUptiResult cuptiActivityFlushAll(uint32_t forced) {
  std::lock_guard lock(mutex);
  bool whole = true;
  buffers.remove_if([&](Buffer& buffer) {
    for (const auto& work : buffer.unfinished) {
      if (whole && work.end <= now()) *work.kind_field = work.kind;
      whole &= *work.kind_field != 0;
    }
    if (whole || forced) complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
    return whole || forced;
  });
  return CUPTI_SUCCESS;
}

}  // extern "C"
