#include "collector/calls.h"

#include <cupti.h>

#include <atomic>
#include <string_view>

#include "collector/host.h"
#include "collector/session.h"
#include "collector/torch.h"

namespace ks::calls {
namespace {

enum class Role : uint8_t { None, Launch, Wait, Other, ProfilerStart, ProfilerStop };

struct Rule {
  std::string_view prefix;
  Role role;
};

// By prefix, to cover the _v2, _ptsz and Async forms of every CUDA version. The first match holds. The runtime's
// launches all pass through the driver's, so one callback sees them; its other calls have the names people know.
constexpr Rule kRules[] = {
    {"cuLaunchHostFunc", Role::None},
    {"cuLaunch", Role::Launch},
    {"cuGraphLaunch", Role::Launch},
    {"cuProfilerStart", Role::ProfilerStart},
    {"cuProfilerStop", Role::ProfilerStop},
    {"cudaProfilerStart", Role::ProfilerStart},
    {"cudaProfilerStop", Role::ProfilerStop},
    {"cudaDeviceSynchronize", Role::Wait},
    {"cudaStreamSynchronize", Role::Wait},
    {"cudaEventSynchronize", Role::Wait},
    {"cuCtxSynchronize", Role::Wait},
    {"cuStreamSynchronize", Role::Wait},
    {"cuEventSynchronize", Role::Wait},
    {"cudaMemcpy", Role::Wait},
    {"cuMemcpy", Role::Wait},
    {"cudaMemset", Role::Other},
    {"cuMemset", Role::Other},
    {"cudaMalloc", Role::Other},
    {"cudaFree", Role::Other},
    {"cudaHostAlloc", Role::Other},
    {"cudaHostRegister", Role::Other},
    {"cudaGraphInstantiate", Role::Other},
    {"cuGraphInstantiate", Role::Other},
    {"cuMemAlloc", Role::Other},
    {"cuMemFree", Role::Other},
    {"cuMemHostAlloc", Role::Other},
    {"cuMemCreate", Role::Other},
    {"cuMemSetAccess", Role::Other},
    {"cuModuleLoad", Role::Other},
    {"cuLibraryLoad", Role::Other},
};

constexpr uint32_t kMaxCallbackId = 2048;

Library cupti;
CUpti_SubscriberHandle subscriber;
Role roles[2][kMaxCallbackId];
std::atomic<uint64_t> launch_count;
std::atomic<int> waiters;
std::atomic<bool> started;
std::atomic<uint32_t> subscription;

struct OuterCall {
  const void* role;
  uint32_t subscription;  // a call that outlives one recording never reports its end
};
thread_local OuterCall outer;

Role& role_of(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return roles[domain == CUPTI_CB_DOMAIN_RUNTIME_API][id];
}

void CUPTIAPI on_call(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  const Role& role = role_of(domain, id);
  const bool entering = call.callbackSite == CUPTI_API_ENTER;
  if (role == Role::ProfilerStart || role == Role::ProfilerStop) {
    started = role == Role::ProfilerStart;
    return session::update_window();
  }

  // The driver call inside a runtime call is the same event.
  const uint32_t current = subscription.load(std::memory_order_relaxed);
  if ((outer.subscription == current ? outer.role : nullptr) != (entering ? nullptr : &role)) return;
  outer = {entering ? &role : nullptr, current};

  const SpanKind kind = role == Role::Launch ? SpanKind::Launch : SpanKind::Call;
  if (role == Role::Wait) waiters += entering ? 1 : -1;
  if (!entering) return host::close(kind, 0);
  if (role == Role::Launch) launch_count.fetch_add(1, std::memory_order_relaxed);
  if (role == Role::Wait) torch::look_for_profiler();
  host::open_call(kind, call.functionName, call.correlationId);
}

Role role_for(std::string_view name) {
  for (const auto& rule : kRules) {
    if (name.substr(0, rule.prefix.size()) == rule.prefix) return rule.role;
  }
  return Role::None;
}

}  // namespace

void begin(const Library& library) {
  cupti = library;
  ++subscription;
  waiters = 0;
  KS_CUPTI(cupti, cuptiSubscribe, &subscriber, on_call, nullptr);
  const auto get_name = KS_SYMBOL(cupti, cuptiGetCallbackName);
  const auto enable = KS_SYMBOL(cupti, cuptiEnableCallback);
  for (auto domain : {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API}) {
    for (uint32_t id = 1; id < kMaxCallbackId; ++id) {
      const char* name = nullptr;
      if (get_name(domain, id, &name) != CUPTI_SUCCESS || !name) continue;
      role_of(domain, id) = role_for(name);
      if (role_of(domain, id) != Role::None) enable(1, subscriber, domain, id);
    }
  }
  KS_SYMBOL(cupti, cuptiGetLastError)();  // unused ids left an error, which the program must not find
}

void end() {
  if (subscriber) KS_SYMBOL(cupti, cuptiUnsubscribe)(subscriber);
  subscriber = nullptr;
}

uint64_t launches() { return launch_count; }
bool waiting() { return waiters > 0; }
bool profiler_started() { return started; }

}  // namespace ks::calls
