// Stands in for libcuda and CUPTI's tracing, as they behave on a real GPU: the tests that use the rig run on both.
//
// FAKE_GPUS sets how many GPUs there are, FAKE_SEED makes their UUIDs, FAKE_CUPTI_VERSION and FAKE_DRIVER_VERSION set
// those, and FAKE_TAKEN makes CUPTI belong to another profiler. CUDA_VISIBLE_DEVICES is heeded if it is one UUID.
#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "fake_deep.h"
#include "ranges.h"

int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

namespace {

struct Unfinished {
  uint32_t* kind_field;
  CUpti_ActivityKind kind;
  uint64_t end;
  uint64_t* times;  // null if they are to stay as they are
};

struct Buffer {
  uint8_t* data;
  size_t size, used;
  std::vector<Unfinished> unfinished;
};

struct Node {
  int kernel;
  uint64_t ns;
  uintptr_t handle;
};

using Call = std::pair<CUpti_CallbackDomain, CUpti_CallbackId>;
#define DRIVER(name)                                                      \
  {                                                                       \
    #name, { CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name } \
  }
#define RUNTIME(name)                                                                        \
  {                                                                                          \
    #name "_v3020", { CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name##_v3020 } \
  }
const auto& kCalls = *new std::map<std::string, Call>{DRIVER(cuLaunchKernel),
                                                      DRIVER(cuGraphLaunch),
                                                      DRIVER(cuStreamSynchronize),
                                                      DRIVER(cuProfilerStart),
                                                      DRIVER(cuProfilerStop),
                                                      DRIVER(cuStreamBeginCapture_v2),
                                                      DRIVER(cuStreamEndCapture),
                                                      RUNTIME(cudaMemcpyAsync),
                                                      RUNTIME(cudaMemsetAsync),
                                                      RUNTIME(cudaStreamSynchronize),
                                                      DRIVER(cuDeviceGetCount),
                                                      DRIVER(cuGraphInstantiateWithFlags),
                                                      DRIVER(cuMemAlloc_v2),
                                                      DRIVER(cuMemAllocPitch_v2),
                                                      DRIVER(cuMemAllocAsync),
                                                      DRIVER(cuMemFree_v2),
                                                      DRIVER(cuMemFreeAsync),
                                                      DRIVER(cuMemCreate),
                                                      DRIVER(cuMemMap),
                                                      DRIVER(cuMemUnmap),
                                                      DRIVER(cuMemRelease)};
const char* const kKernels[] = {"_Z5alpham", "_Z4betam", "_Z5deltam", "ncclDevKernel_Generic"};

std::recursive_mutex& mutex = *new std::recursive_mutex;
auto& buffers = *new std::list<Buffer>;
auto& kinds = *new std::set<int>;
auto& enabled_calls = *new std::set<Call>;
auto& contexts = *new std::set<CUcontext>;
auto& nodes = *new std::vector<Node>;  // of the latest graph
CUgraphExec runnable;
uintptr_t handles;
bool wants_resources, capturing;
CUpti_CallbackFunc subscriber;
CUpti_BuffersCallbackRequestFunc request;
CUpti_BuffersCallbackCompleteFunc complete;
uint64_t busy_until[2];
uint32_t correlation, device, grid = 3;
size_t dropped;
bool faulted, attached;
int mistimed;
uint64_t wrong_times[2];

const char* only_gpu() {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !strncmp(visible, "GPU-", 4) ? visible + 4 : nullptr;
}

uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

CUpti_TimestampCallbackFunc host_clock = now;

// As on a real driver, a new context can have the address of one that is gone.
CUcontext context() { return reinterpret_cast<CUcontext>(uintptr_t(device) + 1); }

void announce(CUpti_CallbackId event, void* descriptor = nullptr) {
  CUpti_ResourceData resource{context(), {}, descriptor};
  const bool wanted = wants_resources || enabled_calls.count({CUPTI_CB_DOMAIN_RESOURCE, event});
  if (subscriber && wanted) subscriber(nullptr, CUPTI_CB_DOMAIN_RESOURCE, event, &resource);
}

void wait_for(int stream) {
  while (now() < busy_until[stream]) usleep(50);
}

template <typename Body>
void call(const char* name, Body body, const char* symbol = nullptr, CUresult status = CUDA_SUCCESS,
          const void* params = nullptr) {
  const Call known = kCalls.at(kCalls.count(name) ? name : name + std::string("_v3020"));
  cuLaunchKernel_params arguments{reinterpret_cast<CUfunction>(const_cast<char*>(symbol)), grid, 2, 1, 64, 1, 1, 128};
  CUpti_CallbackData data{CUPTI_API_ENTER, name, params ? params : &arguments, &status, symbol, context()};
  data.correlationId = __atomic_add_fetch(&correlation, 1, __ATOMIC_RELAXED);
  if (subscriber && enabled_calls.count(known)) subscriber(nullptr, known.first, known.second, &data);
  body(data.correlationId);
  data.callbackSite = CUPTI_API_EXIT;
  if (subscriber && enabled_calls.count(known)) subscriber(nullptr, known.first, known.second, &data);
}

void load_module(const char* suffix) {
  std::ifstream file(getenv("RIG_LIBRARY") + std::string(suffix));
  const std::string cubin(std::istreambuf_iterator<char>(file), {});
  CUpti_ModuleResourceData module{1, cubin.size(), cubin.data()};
  announce(CUPTI_CBID_RESOURCE_MODULE_LOADED, &module);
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
  const uint64_t end = record.end;
  const bool timed = mistimed-- <= 0;
  if (!timed) record.start = wrong_times[0], record.end = wrong_times[1];
  if (buffers.empty() || buffers.back().used + sizeof record > buffers.back().size) {
    Buffer buffer{};
    size_t most;
    request(&buffer.data, &buffer.size, &most);
    if (!buffer.data) return void(++dropped);
    memset(buffer.data, 0, buffer.size);
    buffers.push_back(buffer);
  }
  Buffer& buffer = buffers.back();
  auto* place = static_cast<Record*>(memcpy(buffer.data + buffer.used, &record, sizeof record));
  auto* times = reinterpret_cast<uint64_t*>(buffer.data + buffer.used + offsetof(Record, start));
  buffer.unfinished.push_back({reinterpret_cast<uint32_t*>(place), kind, end, timed ? times : nullptr});
  buffer.used += sizeof record;
}

void enqueue_kernel(int kernel, uint32_t id, uint64_t ns, int stream, uint32_t graph, uint64_t node = 0) {
  if (deep_launch(context(), kKernels[kernel], ns)) call("cuLaunchKernel", [](uint32_t) {}, "restore_memory");
  CUpti_ActivityKernel10 record{};
  record.name = kKernels[kernel];
  record.gridX = grid, record.gridY = 2, record.blockX = 64, record.gridZ = record.blockY = record.blockZ = 1;
  record.dynamicSharedMemory = 128, record.registersPerThread = 16, record.graphId = graph, record.graphNodeId = node;
  enqueue(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, record, id, ns, stream);
}

void announce_node(CUpti_CallbackId event, uintptr_t node, uintptr_t original = 0) {
  CUpti_GraphData data{nullptr, nullptr, reinterpret_cast<CUgraphNode>(node), reinterpret_cast<CUgraphNode>(original)};
  announce(event, &data);
}

void capture(int kernel, uint64_t ns) {
  nodes.push_back({kernel, ns, ++handles});
  announce_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, handles);
}

// A node of the runnable graph is a clone, and is announced as created too.
void instantiate(uint32_t) {
  for (Node& node : nodes) {
    const uintptr_t original = std::exchange(node.handle, ++handles);
    announce_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, node.handle, original);
    announce_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node.handle);
    announce_node(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, original);
  }
}

// Times are put on the clock that is registered when their record completes. Ours is the stand-in's own.
void finish(const Unfinished& work) {
  *work.kind_field = work.kind;
  const uint64_t before = now(), shown = host_clock(), after = now();
  if (!work.times || (shown >= before && shown <= after)) return;
  for (int i : {0, 1}) work.times[i] += shown - after;
}

size_t size_of(uint32_t kind) {
  return kind == CUPTI_ACTIVITY_KIND_MEMCPY   ? sizeof(CUpti_ActivityMemcpy6)
         : kind == CUPTI_ACTIVITY_KIND_MEMSET ? sizeof(CUpti_ActivityMemset4)
                                              : sizeof(CUpti_ActivityKernel10);
}

}  // namespace

void driver_call(const char* name, CUresult status, const void* params) {
  call(name, [](uint32_t) {}, nullptr, status, params);
}

bool gpu_is_idle() { return now() >= std::max(busy_until[0], busy_until[1]); }

extern "C" {

void rig_init(int ordinal) {
  cuInit(0);
  device = ordinal;
  if (!contexts.insert(context()).second) return;
  deep_context(context(), Life::Starting);
  announce(CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  load_module(".decoy");
  load_module(".cubin");
}

void rig_reset() {
  cuCtxSynchronize();
  announce(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  deep_context(context(), Life::Over);
  contexts.erase(context());
}

void rig_bad_launch(int kernel) {
  call("cuLaunchKernel", [](uint32_t) {}, kKernels[kernel], CUDA_ERROR_INVALID_VALUE);
}

void rig_fault() { faulted = true; }

void rig_launch(int kernel, uint64_t ns, int stream) {
  const auto launch = [&](uint32_t id) { capturing ? capture(kernel, ns) : enqueue_kernel(kernel, id, ns, stream, 0); };
  call("cuLaunchKernel", launch, kKernels[kernel]);
}

// As XLA builds a graph: a node that is added by a call that is no launch.
void rig_add_node(int kernel, uint64_t ns) { capture(kernel, ns); }

void rig_grid(int blocks) { grid = blocks; }

uint64_t rig_busy_until(int stream) { return busy_until[stream]; }

void rig_begin_capture() {
  nodes.clear();
  call("cuStreamBeginCapture_v2", [](uint32_t) { capturing = true; });
}

void rig_end_capture() {
  auto graph = reinterpret_cast<CUgraph>(++handles);
  runnable = reinterpret_cast<CUgraphExec>(++handles);
  const cuStreamEndCapture_params ended{nullptr, &graph};
  const cuGraphInstantiateWithFlags_params made{&runnable, graph};
  call("cuStreamEndCapture", [](uint32_t) { capturing = false; }, nullptr, CUDA_SUCCESS, &ended);
  call("cuGraphInstantiateWithFlags", instantiate, nullptr, CUDA_SUCCESS, &made);
}

void rig_replay() {
  const cuGraphLaunch_params params{runnable};
  const auto run = [&](uint32_t id) {
    for (const Node& node : nodes) enqueue_kernel(node.kernel, id, node.ns, 0, 2, node.handle);
  };
  call("cuGraphLaunch", run, nullptr, CUDA_SUCCESS, &params);
}

void rig_mistime(int count, uint64_t start, uint64_t end) {
  mistimed = count, wrong_times[0] = start, wrong_times[1] = end;
}

int rig_attached() { return attached; }

void rig_copy(uint64_t bytes) {
  CUpti_ActivityMemcpy6 record{};
  record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, record.bytes = bytes;
  record.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  call("cudaMemcpyAsync", [&](uint32_t id) { enqueue(CUPTI_ACTIVITY_KIND_MEMCPY, record, id, 5000, 0); });
}

void rig_memset(uint64_t bytes) {
  CUpti_ActivityMemset4 record{};
  record.bytes = bytes;
  call("cudaMemsetAsync", [&](uint32_t id) { enqueue(CUPTI_ACTIVITY_KIND_MEMSET, record, id, 2000, 0); });
}

void rig_sync(int stream) {
  call("cudaStreamSynchronize", [&](uint32_t) { call("cuStreamSynchronize", [&](uint32_t) { wait_for(stream); }); });
}

void rig_profiler(int on) {
  call(on ? "cuProfilerStart" : "cuProfilerStop", [](uint32_t) {});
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

CUresult cuCtxGetDevice(CUdevice* current) { return *current = device, CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return wait_for(0), wait_for(1), faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }

// Only for usleep.
CUresult cuLaunchHostFunc(CUstream, CUhostFn, void* us) {
  return busy_until[0] = std::max(now(), busy_until[0]) + 1000 * uintptr_t(us), CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = setting("FAKE_DRIVER_VERSION", 13000), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) {
  call("cuDeviceGetCount", [&](uint32_t) { *count = only_gpu() ? 1 : setting("FAKE_GPUS", 1); });
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char* name, int, CUdevice) { return strcpy(name, "Fake GPU"), CUDA_SUCCESS; }

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice ordinal) {
  if (const char* text = only_gpu()) {
    for (char& byte : uuid->bytes) {
      text += *text == '-';
      sscanf(std::exchange(text, text + 2), "%2hhx", reinterpret_cast<unsigned char*>(&byte));
    }
    return CUDA_SUCCESS;
  }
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
CUptiResult cuptiGetDeviceId(CUcontext of, uint32_t* id) { return *id = device_of(of), CUPTI_SUCCESS; }
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) { return *id = uintptr_t(node), CUPTI_SUCCESS; }
CUptiResult cuptiGetLastError() { return CUPTI_SUCCESS; }
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return subscriber = nullptr, CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc given) {
  if (kinds.empty()) host_clock = given;  // its header allows no more
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
  std::lock_guard lock(mutex);
  subscriber = nullptr, request = nullptr, complete = nullptr, host_clock = now, attached = false;
  enabled_calls.clear(), kinds.clear(), buffers.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  if (subscriber || setting("FAKE_TAKEN", 0)) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&subscriber);
  return attached = true, subscriber = callback, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  for (const auto& [text, known] : kCalls) {
    if (known == Call{domain, id}) return *name = text.c_str(), CUPTI_SUCCESS;
  }
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain) {
  return wants_resources = on, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return enabled_calls.insert({domain, id}), CUPTI_SUCCESS;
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
      if (whole && !*work.kind_field && work.end <= now()) finish(work);
      whole &= *work.kind_field != 0;
    }
    if (whole || forced) complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
    return whole || forced;
  });
  return CUPTI_SUCCESS;
}

}  // extern "C"
