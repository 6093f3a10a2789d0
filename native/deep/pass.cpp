// One deep pass in one process: watches the launches go by, and measures those that the plan names.
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "collector/find_cupti.h"
#include "collector/host.h"
#include "collector/session.h"
#include "deep/probe.h"

// The window is looked at when a planned launch comes, so there is nothing to switch as it opens.
void ks::session::update_window() {}

namespace ks::deep {
namespace {

enum class Role { Launch, LaunchEx, GraphLaunch, BeginCapture, EndCapture, ProfilerStart, ProfilerStop };

#define KS_BOTH(call, role) \
  {CUPTI_DRIVER_TRACE_CBID_##call, role}, { CUPTI_DRIVER_TRACE_CBID_##call##_ptsz, role }
const std::pair<CUpti_CallbackId, Role> kCalls[] = {
    KS_BOTH(cuLaunchKernel, Role::Launch),
    KS_BOTH(cuLaunchCooperativeKernel, Role::Launch),
    KS_BOTH(cuLaunchKernelEx, Role::LaunchEx),
    KS_BOTH(cuGraphLaunch, Role::GraphLaunch),
    KS_BOTH(cuStreamBeginCapture, Role::BeginCapture),
    KS_BOTH(cuStreamBeginCapture_v2, Role::BeginCapture),
    KS_BOTH(cuStreamBeginCaptureToGraph, Role::BeginCapture),
    KS_BOTH(cuStreamEndCapture, Role::EndCapture),
    {CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, Role::ProfilerStart},
    {CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, Role::ProfilerStop},
};

struct Launch {
  CUfunction function;
  Geometry geometry;
  int dynamic_shared;
};

template <typename Sizes>
Launch launch_of(CUfunction function, const Sizes& s) {
  return {function, {s.gridDimX, s.gridDimY, s.gridDimZ, s.blockDimX, s.blockDimY, s.blockDimZ}, int(s.sharedMemBytes)};
}

// A cooperative launch's parameters begin as a plain one's do.
Launch launch_of(Role role, const void* arguments) {
  const auto* plain = static_cast<const cuLaunchKernel_params*>(arguments);
  const auto* extended = static_cast<const cuLaunchKernelEx_params*>(arguments);
  return role == Role::Launch ? launch_of(plain->f, *plain) : launch_of(extended->f, *extended->config);
}

class Pass {
 public:
  explicit Pass(const std::string& folder) : plan_(folder), cuda_("libcuda.so.1") {
    for (auto& target : plan_.targets) by_symbol_[target.symbol].push_back(&target);
  }

  void subscribe(CUpti_CallbackFunc callback) {
    try {
      cupti_ = find_cupti(variable("KERNELSIGHT_FALLBACK_CUPTI")).library;
      probe_ = plan_.probe == "replay"   ? replay_probe(cupti_, plan_)
               : plan_.probe == "counts" ? count_probe(cupti_, plan_)
                                         : stall_probe(cupti_);
      CUpti_SubscriberHandle subscriber;
      KS_CUPTI(cupti_, cuptiSubscribe, &subscriber, callback, nullptr);
      // Without the whole of this domain, SASS Metrics counts only the first kernel.
      KS_CUPTI(cupti_, cuptiEnableDomain, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE);
      const auto enable = KS_SYMBOL(cupti_, cuptiEnableCallback);
      for (const auto& [id, role] : kCalls) enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
      enable(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000);
      enable(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000);
    } catch (const Error& error) {
      fail("pass", error);
    }
  }

  void on_call(Role role, const CUpti_CallbackData& call) {
    const bool entering = call.callbackSite == CUPTI_API_ENTER;
    if (role == Role::ProfilerStart || role == Role::ProfilerStop) {
      profiler_started_ = role == Role::ProfilerStart;
    } else if (role == Role::BeginCapture || role == Role::EndCapture) {
      if (entering) return;
      std::lock_guard lock(mutex_);
      captures_ = role == Role::BeginCapture ? captures_ + succeeded(call) : std::max(captures_ - 1, 0);
    } else if (entering) {
      // Held until a measured launch has returned, which keeps other threads' kernels out of it.
      std::unique_lock lock(mutex_);
      if (role != Role::GraphLaunch && (measuring = begin(call, launch_of(role, call.functionParams)))) lock.release();
    } else if (measuring) {
      std::lock_guard lock(mutex_, std::adopt_lock);
      end(call, *std::exchange(measuring, nullptr));
    }
  }

  void created(CUcontext context) {
    try {
      Site site{context, 0};
      probe_->created(site);
    } catch (const Error& error) {
      fail("pass", error);
    }
  }

  // Most of a framework's modules hold none of the planned kernels.
  void keep_cubin(const CUpti_ModuleResourceData& module) {
    const auto holds = [&](const auto& entry) {
      return memmem(module.pCubin, module.cubinSize, entry.first.data(), entry.first.size() + 1) != nullptr;
    };
    if (!module.pCubin || std::none_of(by_symbol_.begin(), by_symbol_.end(), holds)) return;
    CUpti_GetCubinCrcParams params{CUpti_GetCubinCrcParamsSize, module.cubinSize, module.pCubin, 0};
    if (KS_SYMBOL(cupti_, cuptiGetCubinCrc)(&params) != CUPTI_SUCCESS) return;
    const std::string name = "../" + std::to_string(uint32_t(params.cubinCrc)) + ".cubin";
    if (access(plan_.path(name).c_str(), F_OK) != 0) plan_.write(name, {module.pCubin, module.cubinSize});
  }

 private:
  static bool succeeded(const CUpti_CallbackData& call) {
    return *static_cast<const CUresult*>(call.functionReturnValue) == CUDA_SUCCESS;
  }

  void fail(const std::string& id, const Error& error) {
    plan_.write(id + ".error", std::to_string(error.status) + "\t" + error.what());
  }

  bool window_open() const {
    return (!needs_range_ || host::trigger_range_open()) && (!needs_profiler_ || profiler_started_) &&
           plan_.gate_open();
  }

  // The runtime passes a CUkernel where the driver's signature says CUfunction.
  int attribute(CUfunction function, CUfunction_attribute which) const {
    int value = -1;
    if (KS_SYMBOL(cuda_, cuFuncGetAttribute)(&value, which, function) != CUDA_SUCCESS) {
      KS_SYMBOL(cuda_, cuKernelGetAttribute)(&value, which, reinterpret_cast<CUkernel>(function), site_.device);
    }
    return value;
  }

  bool matches(const Target& target, const Launch& launch) const {
    constexpr int kFewestRegisters = 16;  // as CUPTI's timeline reports them
    return target.geometry == launch.geometry &&
           (target.registers < 0 ||
            (target.registers == std::max(attribute(launch.function, CU_FUNC_ATTRIBUTE_NUM_REGS), kFewestRegisters) &&
             target.shared == attribute(launch.function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) + launch.dynamic_shared));
  }

  Target* due(const CUpti_CallbackData& call, const Launch& launch) {
    // Waiting for the GPU would invalidate a graph that is being captured, and a captured launch runs nothing.
    const auto named = captures_ || !call.symbolName ? by_symbol_.end() : by_symbol_.find(call.symbolName);
    if (getenv("KS_DEBUG") && getenv("KS_NAMES"))
      fprintf(stderr, "launch %s %s %d %d\n", call.functionName, call.symbolName,
              attribute(launch.function, CU_FUNC_ATTRIBUTE_NUM_REGS),
              attribute(launch.function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
    if (named == by_symbol_.end()) return nullptr;
    site_.context = call.context;
    KS_SYMBOL(cuda_, cuCtxGetDevice)(&site_.device);
    for (Target* target : named->second) {
      if (target->done || !matches(*target, launch) || !(target->anywhere || window_open())) continue;
      if (!std::exchange(target->seen, true)) plan_.claim(target->id + ".seen");
      if (target->skip-- > 0) return nullptr;
      target->done = true;
      return plan_.claim(target->id + ".begun") ? target : nullptr;
    }
    return nullptr;
  }

  Target* begin(const CUpti_CallbackData& call, const Launch& launch) {
    Target* target = due(call, launch);
    if (!target) return nullptr;
    try {
      wait_for_gpu();
      lock_gpu();
      probe_->begin(site_, *target);
      return target;
    } catch (const Error& error) {
      fail(target->id, error);
      release();
      return nullptr;
    }
  }

  void end(const CUpti_CallbackData& call, const Target& target) {
    try {
      wait_for_gpu();
      const std::string rows = probe_->end(site_, target);
      if (!succeeded(call)) throw Error(CUPTI_ERROR_UNKNOWN, "its launch failed");
      release();
      plan_.write(target.id + ".result", rows);
    } catch (const Error& error) {
      fail(target.id, error);
      release();
    }
  }

  void wait_for_gpu() const {
    if (KS_SYMBOL(cuda_, cuCtxSynchronize)() != CUDA_SUCCESS) throw Error(CUPTI_ERROR_UNKNOWN, "a kernel faulted");
  }

  // A GPU's counters serve one process at a time.
  void lock_gpu() {
    uint64_t uuid[2] = {};
    KS_SYMBOL(cuda_, cuDeviceGetUuid_v2)(reinterpret_cast<CUuuid*>(uuid), site_.device);
    lock_ = open(plan_.path(std::to_string(uuid[0] ^ uuid[1]) + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    flock(lock_, LOCK_EX);
  }

  void release() {
    probe_->release(site_);
    if (lock_ < 0) return;
    flock(lock_, LOCK_UN);
    close(std::exchange(lock_, -1));
  }

  static inline thread_local Target* measuring;

  Plan plan_;
  Library cuda_, cupti_;
  const bool needs_range_ = !variable(kRangeVariable).empty();
  const bool needs_profiler_ = !variable("KERNELSIGHT_PROFILER_API").empty();
  std::unordered_map<std::string_view, std::vector<Target*>> by_symbol_;
  std::unique_ptr<Probe> probe_;
  std::atomic<bool> profiler_started_{false};
  std::mutex mutex_;
  Site site_{};
  int captures_ = 0, lock_ = -1;
};

Pass* pass;  // never destroyed: static destructors launch kernels too

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) pass->created(static_cast<const CUpti_ResourceData*>(data)->context);
    if (id != CUPTI_CBID_RESOURCE_MODULE_LOADED) return;
    const void* module = static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor;
    if (module) pass->keep_cubin(*static_cast<const CUpti_ModuleResourceData*>(module));
    return;
  }
  thread_local bool inside;  // CUPTI launches kernels of its own to save and restore memory
  if (std::exchange(inside, true)) return;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    pass->on_call(id == CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000 ? Role::ProfilerStart : Role::ProfilerStop,
                  call);
  }
  for (const auto& [known, role] : kCalls) {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id == known) pass->on_call(role, call);
  }
  inside = false;
}

}  // namespace

KS_EXPORT int InitializeInjection() {
  const std::string folder = variable("KERNELSIGHT_SPOOL");
  if (!folder.empty() && !pass) (pass = new Pass(folder))->subscribe(on_callback);
  return 1;
}

}  // namespace ks::deep
