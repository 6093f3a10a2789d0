// The NVTX half of the rig. Both backends use NVIDIA's real header, so the collector is injected as in any program.
#include <nvtx3/nvToolsExt.h>

extern "C" void rig_push(const char* name) { nvtxRangePushA(name); }
extern "C" void rig_push_wide(const wchar_t* name) { nvtxRangePushW(name); }
extern "C" void rig_pop() { nvtxRangePop(); }
extern "C" uint64_t rig_start(const char* name) { return nvtxRangeStartA(name); }
extern "C" void rig_end(uint64_t handle) { nvtxRangeEnd(handle); }

extern "C" void rig_push_in(const char* domain_name, const char* name) {
  const auto domain = nvtxDomainCreateA(domain_name);
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, name);
  nvtxDomainRangePushEx(domain, &event);
}

extern "C" void rig_pop_in(const char* domain_name) { nvtxDomainRangePop(nvtxDomainCreateA(domain_name)); }
