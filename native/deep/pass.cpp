// One deep pass in one process: watches the launches go by, and measures those that the plan names.
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>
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
  if (role == Role::LaunchEx && !extended->config) return {};
  return role == Role::Launch ? launch_of(plain->f, *plain) : launch_of(extended->f, *extended->config);
}

CUresult result_of(const CUpti_CallbackData& call) { return *static_cast<const CUresult*>(call.functionReturnValue); }

// No exception may reach the driver, which is C.
template <typename Body>
void contained(Body body) {
  try {
    body();
  } catch (const std::exception&) {
  }
}

// A launch between its two callbacks. The locks keep other threads' kernels off its GPU, and other threads off the
// probe.
struct Measurement {
  Site site;
  const Target* target;
  std::unique_lock<std::mutex> gpu, probe;
  bool is_wanted;  // or else it only introduces its function to the probe
  int lock_file = -1;
};

class Pass {
 public:
  explicit Pass(const std::string& folder) : plan_(folder), cuda_("libcuda.so.1") {
    for (auto& target : plan_.targets) by_symbol_[target.symbol].push_back(&target);
  }

  void subscribe(CUpti_CallbackFunc callback) {
    try {
      const Cupti found = find_cupti(variable("KERNELSIGHT_FALLBACK_CUPTI"));
      cupti_ = found.library;
      probe_ = plan_.probe == "replay"   ? replay_probe(cupti_, plan_)
               : plan_.probe == "counts" ? count_probe(cupti_, plan_)
                                         : stall_probe(cupti_, found.version);
      CUpti_SubscriberHandle subscriber;
      KS_CUPTI(cupti_, cuptiSubscribe, &subscriber, callback, nullptr);
      // Without the whole of this domain, SASS Metrics counts only the first kernel.
      KS_CUPTI(cupti_, cuptiEnableDomain, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE);
      const auto enable = KS_SYMBOL(cupti_, cuptiEnableCallback);
      for (const auto& [id, role] : kCalls) enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
      enable(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000);
      enable(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000);
    } catch (const std::exception& error) {
      fail("pass", error);
    }
  }

  void on_call(Role role, const CUpti_CallbackData& call) {
    if (role == Role::ProfilerStart || role == Role::ProfilerStop) {
      profiler_started_ = role == Role::ProfilerStart;
      return;
    }
    // Calls made inside the program's own are the driver's or CUPTI's, which launches kernels to restore memory.
    const bool entering = call.callbackSite == CUPTI_API_ENTER;
    if (entering ? depth++ > 0 : depth == 0 || --depth > 0) return;
    if (role == Role::BeginCapture || role == Role::EndCapture) {
      on_capture(role, call);
    } else if (entering) {
      on_launch(role, call);
    } else if (measuring) {
      end(call, *std::unique_ptr<Measurement>(std::exchange(measuring, nullptr)));
    }
  }

  void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& resource) {
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
      probe_->created(site_of(resource.context).value());
    } else if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
      probe_->destroying(site_of(resource.context).value());
      std::lock_guard lock(targets_mutex_);
      introduced_.erase(resource.context);
    } else if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED && resource.resourceDescriptor) {
      keep_cubin(*static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor));
    }
  }

  // Measures the planned launches among those that `run` makes on one GPU. It must make the same ones at each call.
  void repeat(bool (*run)()) {
    const auto launches_of_a_run = [&] {
      std::vector<Noted> launches;
      noted_ = &launches;
      const bool ran = run();
      noted_ = nullptr;
      return std::pair(ran, launches);
    };
    const auto first = launches_of_a_run();
    const std::vector<Noted>& launches = first.second;
    if (!probe_ || !first.first || launches.empty()) return;
    const Site site = launches.front().site;
    try {
      const auto results = probe_->repeat(site, launches.size(), [&] {
        const auto [ran, again] = launches_of_a_run();
        if (!ran || again.size() != launches.size()) throw Error(CUPTI_ERROR_UNKNOWN, "the job did not repeat itself");
      });
      probe_->release(site);
      for (size_t i = 0; i < launches.size(); ++i) {
        if (launches[i].target) plan_.write(launches[i].target->id + ".result", results[i]);
      }
    } catch (const std::exception& error) {
      probe_->release(site);
      fprintf(stderr, "These launches are measured one by one, since %s.\n", error.what());
      for (const auto& launch : launches) {
        if (launch.target) reopen(*launch.target);
      }
      run();
    }
  }

 private:
  struct Noted {
    Site site;
    Target* target;  // null for a launch that is not to be measured
  };

  std::optional<Site> site_of(CUcontext context) const {
    uint32_t device;
    if (!context || KS_SYMBOL(cupti_, cuptiGetDeviceId)(context, &device) != CUPTI_SUCCESS) return std::nullopt;
    return Site{context, CUdevice(device)};
  }

  // One for each GPU, since the work that a thread waits for may itself wait for a launch on another.
  std::mutex& turn_on(const Site& site) { return turns_[size_t(site.device) % turns_.size()]; }

  // Waiting for the GPU would invalidate a graph that is being captured, so a capture counts from before it begins.
  void on_capture(Role role, const CUpti_CallbackData& call) {
    if (call.callbackSite == CUPTI_API_ENTER) {
      if (role == Role::EndCapture) return;
      ++captures_;
      if (const auto site = site_of(call.context)) std::lock_guard measured(turn_on(*site));
      return;
    }
    const CUresult result = result_of(call);
    const bool over = role == Role::BeginCapture
                          ? result != CUDA_SUCCESS
                          : result != CUDA_ERROR_ILLEGAL_STATE && result != CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    if (over && --captures_ < 0) ++captures_;
  }

  void on_launch(Role role, const CUpti_CallbackData& call) {
    const auto site = site_of(call.context);
    if (!site) return;
    std::unique_lock turn(turn_on(*site));
    // A captured launch runs nothing.
    if (role == Role::GraphLaunch || captures_ || !call.symbolName) return;
    const Launch launch = launch_of(role, call.functionParams);
    const Target* later = probe_->needs_first_launch() ? awaiting(call.symbolName, launch, *site) : nullptr;
    Target* target = due(call.symbolName, launch, *site);
    if (noted_) noted_->push_back({*site, target});
    if (noted_ || !(target || later)) return;
    auto measurement =
        std::make_unique<Measurement>(Measurement{*site, target ? target : later, std::move(turn), {}, !!target});
    if (begin(*measurement)) measuring = measurement.release();
  }

  // Most of a framework's modules hold none of the planned kernels.
  void keep_cubin(const CUpti_ModuleResourceData& module) {
    const auto holds = [&](const auto& entry) {
      return memmem(module.pCubin, module.cubinSize, entry.first.data(), entry.first.size() + 1) != nullptr;
    };
    if (!module.pCubin || std::none_of(by_symbol_.begin(), by_symbol_.end(), holds)) return;
    CUpti_GetCubinCrcParams params{CUpti_GetCubinCrcParamsSize, module.cubinSize, module.pCubin, 0};
    if (KS_SYMBOL(cupti_, cuptiGetCubinCrc)(&params) != CUPTI_SUCCESS) return;
    // CUPTI's checksum reads only some 25 bytes, so cubins of one length often share it.
    const std::string_view code(module.pCubin, module.cubinSize);
    const std::string name = "../" + std::to_string(uint32_t(params.cubinCrc)) + "-" +
                             std::to_string(uint32_t(std::hash<std::string_view>()(code))) + ".cubin";
    if (access(plan_.path(name).c_str(), F_OK) != 0) plan_.write(name, code);
  }

  void fail(const std::string& id, const std::exception& error) const {
    const auto* known = dynamic_cast<const Error*>(&error);
    plan_.write(id + ".error", std::to_string(known ? known->status : CUPTI_ERROR_UNKNOWN) + "\t" + error.what());
  }

  bool window_open() const {
    return (!needs_range_ || host::trigger_range_open()) && (!needs_profiler_ || profiler_started_) &&
           plan_.gate_open();
  }

  // The runtime passes a CUkernel where the driver's signature says CUfunction.
  int attribute(CUfunction function, CUfunction_attribute which, CUdevice device) const {
    int value = -1;
    if (KS_SYMBOL(cuda_, cuFuncGetAttribute)(&value, which, function) != CUDA_SUCCESS) {
      KS_SYMBOL(cuda_, cuKernelGetAttribute)(&value, which, reinterpret_cast<CUkernel>(function), device);
    }
    return value;
  }

  bool matches(const Target& target, const Launch& launch, CUdevice device) const {
    constexpr int kFewestRegisters = 16;  // as CUPTI's timeline reports them
    if (target.geometry != launch.geometry) return false;
    if (target.registers < 0) return true;
    const int registers = attribute(launch.function, CU_FUNC_ATTRIBUTE_NUM_REGS, device);
    const int shared = attribute(launch.function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, device) + launch.dynamic_shared;
    return target.registers == std::max(registers, kFewestRegisters) && target.shared == shared;
  }

  // At a function's first launch in a context, a target of its name that is still to come.
  const Target* awaiting(const char* symbol, const Launch& launch, const Site& site) {
    const auto named = by_symbol_.find(symbol);
    if (named == by_symbol_.end()) return nullptr;
    std::lock_guard lock(targets_mutex_);
    if (!introduced_[site.context].insert(launch.function).second) return nullptr;
    const auto open = std::find_if(named->second.begin(), named->second.end(), [](auto* one) { return !one->done; });
    return open == named->second.end() ? nullptr : *open;
  }

  void reopen(Target& target) {
    std::lock_guard lock(targets_mutex_);
    target.done = false, target.skip = 0;
    plan_.unclaim(target.id + ".begun");
  }

  Target* due(const char* symbol, const Launch& launch, const Site& site) {
    const auto named = by_symbol_.find(symbol);
    if (named == by_symbol_.end()) return nullptr;
    std::lock_guard lock(targets_mutex_);
    for (Target* target : named->second) {
      if (target->done || !matches(*target, launch, site.device) || !(target->anywhere || window_open())) continue;
      if (!std::exchange(target->seen, true)) plan_.claim(target->id + ".seen");
      if (target->skip-- > 0) return nullptr;
      target->done = true;
      return plan_.claim(target->id + ".begun") ? target : nullptr;
    }
    return nullptr;
  }

  bool begin(Measurement& measurement) {
    try {
      wait_for_gpu();
      measurement.lock_file = lock_gpu(measurement.site.device);
      measurement.probe = std::unique_lock(probe_mutex_);
      if (!measurement.is_wanted) plan_.claim(measurement.target->id + ".introducing");
      probe_->begin(measurement.site, *measurement.target);
      return true;
    } catch (const std::exception& error) {
      release(measurement);
      if (measurement.is_wanted) fail(measurement.target->id, error);
      return false;
    }
  }

  void end(const CUpti_CallbackData& call, Measurement& measurement) {
    try {
      if (result_of(call) != CUDA_SUCCESS) throw Error(CUPTI_ERROR_UNKNOWN, "its launch failed");
      wait_for_gpu();
      const std::string rows = probe_->end(measurement.site, *measurement.target);
      release(measurement);
      if (measurement.is_wanted) plan_.write(measurement.target->id + ".result", rows);
    } catch (const std::exception& error) {
      release(measurement);
      if (measurement.is_wanted) fail(measurement.target->id, error);
    }
  }

  void wait_for_gpu() const {
    if (KS_SYMBOL(cuda_, cuCtxSynchronize)() != CUDA_SUCCESS) throw Error(CUPTI_ERROR_UNKNOWN, "a kernel faulted");
  }

  // A GPU's counters serve one process at a time.
  int lock_gpu(CUdevice device) const {
    uint64_t uuid[2] = {};
    KS_SYMBOL(cuda_, cuDeviceGetUuid_v2)(reinterpret_cast<CUuuid*>(uuid), device);
    const std::string path = plan_.path(std::to_string(uuid[0] ^ uuid[1]) + ".lock");
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    while (flock(file, LOCK_EX) != 0 && errno == EINTR) continue;
    return file;
  }

  void release(Measurement& measurement) {
    if (measurement.probe) contained([&] { probe_->release(measurement.site); });
    if (!measurement.is_wanted) plan_.unclaim(measurement.target->id + ".introducing");
    if (measurement.lock_file < 0) return;
    flock(measurement.lock_file, LOCK_UN);
    close(std::exchange(measurement.lock_file, -1));
  }

  // Neither has a destructor, so both still work while the program's static destructors launch kernels.
  static inline thread_local Measurement* measuring;
  static inline thread_local int depth;

  Plan plan_;
  Library cuda_, cupti_;
  const bool needs_range_ = !variable(kRangeVariable).empty();
  const bool needs_profiler_ = !variable("KERNELSIGHT_PROFILER_API").empty();
  std::unordered_map<std::string_view, std::vector<Target*>> by_symbol_;
  std::unordered_map<CUcontext, std::unordered_set<CUfunction>> introduced_;
  std::unique_ptr<Probe> probe_;
  std::atomic<bool> profiler_started_{false};
  std::atomic<int> captures_{0};
  std::vector<Noted>* noted_ = nullptr;
  std::array<std::mutex, 64> turns_;
  std::mutex targets_mutex_, probe_mutex_;
};

Pass* pass;  // never destroyed: static destructors launch kernels too

std::optional<Role> role_of(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    return id == CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000 ? Role::ProfilerStart : Role::ProfilerStop;
  }
  for (const auto& [known, role] : kCalls) {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id == known) return role;
  }
  return std::nullopt;
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  thread_local bool inside;  // of a call that this library makes
  const bool was_inside = std::exchange(inside, true);
  contained([&] {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
      pass->on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
    } else if (const auto role = role_of(domain, id); role && !was_inside) {
      pass->on_call(*role, *static_cast<const CUpti_CallbackData*>(data));
    }
  });
  inside = was_inside;
}

}  // namespace

KS_EXPORT int InitializeInjection() {
  contained([] {
    const std::string folder = variable("KERNELSIGHT_SPOOL");
    if (!folder.empty() && !pass) (pass = new Pass(folder))->subscribe(on_callback);
  });
  return 1;
}

// For a program that can run its work again, which is many times cheaper than having each launch replayed.
KS_EXPORT void ks_repeat(bool (*run)()) {
  if (pass) contained([&] { pass->repeat(run); });
}

}  // namespace ks::deep
