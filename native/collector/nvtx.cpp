// NVTX ranges, taken straight from the program's calls. That costs less than CUPTI's marker records, and works for
// ranges opened before CUDA starts.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

#include "collector/host.h"
#include "common/library.h"

namespace ks::nvtx {
namespace {

// Handles are odd and domains are aligned pointers, so the two kinds of key never meet.
std::atomic<uint64_t> next_handle{1};
std::atomic<uint64_t> pushes;
thread_local int depth;

std::string utf8(const wchar_t* text) {
  std::string bytes;
  for (; text && *text; ++text) {
    const uint32_t code = *text;
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    bytes += char(more ? (0xFF80 >> more) | (code >> 6 * more) : code);
    for (int i = more - 1; i >= 0; --i) bytes += char(0x80 | ((code >> 6 * i) & 0x3F));
  }
  return bytes;
}

std::string_view text_of(const char* text) { return text ? text : ""; }
std::string text_of(const wchar_t* text) { return utf8(text); }

// A domain or a registered string is a pointer to its text.
template <typename Handle, typename Text>
Handle handle_for(Text text) {
  static auto& mutex = *new std::mutex;
  static auto& texts = *new std::unordered_set<std::string>;
  std::lock_guard lock(mutex);
  return reinterpret_cast<Handle>(const_cast<std::string*>(&*texts.emplace(text_of(text)).first));
}

template <typename Handle>
const std::string& text_behind(Handle handle) {
  return *reinterpret_cast<const std::string*>(handle);
}

std::string text_of(const nvtxEventAttributes_t* event) {
  if (!event) return "";
  if (event->messageType == NVTX_MESSAGE_TYPE_ASCII) return std::string(text_of(event->message.ascii));
  if (event->messageType == NVTX_MESSAGE_TYPE_UNICODE) return text_of(event->message.unicode);
  const bool registered = event->messageType == NVTX_MESSAGE_TYPE_REGISTERED && event->message.registered;
  return registered ? text_behind(event->message.registered) : "";
}

template <typename Message>
void open(nvtxDomainHandle_t domain, uint64_t key, Message message) {
  if (!domain) return host::open(SpanKind::Range, key, text_of(message));
  host::open(SpanKind::Range, key, text_behind(domain) + ":" + std::string(text_of(message)));
}

template <typename Message>
int push_in(nvtxDomainHandle_t domain, Message message) {
  pushes.fetch_add(1, std::memory_order_relaxed);
  open(domain, reinterpret_cast<uint64_t>(domain), message);
  return depth++;
}

int pop_in(nvtxDomainHandle_t domain) {
  host::close(SpanKind::Range, reinterpret_cast<uint64_t>(domain));
  return depth > 0 ? --depth : -1;
}

template <typename Message>
nvtxRangeId_t start_in(nvtxDomainHandle_t domain, Message message) {
  const uint64_t handle = next_handle.fetch_add(2);
  open(domain, handle, message);
  return handle;
}

void end_in(nvtxDomainHandle_t, nvtxRangeId_t handle) {
  host::close(SpanKind::Range, handle, host::Pairing::AnyThread);
}

template <typename Message>
int push(Message message) {
  return push_in(nullptr, message);
}
template <typename Message>
nvtxRangeId_t start(Message message) {
  return start_in(nullptr, message);
}
int pop() { return pop_in(nullptr); }
void end(nvtxRangeId_t handle) { end_in(nullptr, handle); }

template <typename Text>
nvtxStringHandle_t register_string(nvtxDomainHandle_t, Text text) {
  return handle_for<nvtxStringHandle_t>(text);
}

class Table {
 public:
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (!callbacks.GetModuleFunctionTable(module, &slots_, &size_)) size_ = 0;
  }

  template <typename Function>
  void set(unsigned id, Function* function) {
    if (id < size_ && slots_[id]) *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

}  // namespace

// Each library that uses NVTX calls this once, when NVTX_INJECTION64_PATH is set.
KS_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  if (!callbacks) return 0;
  using Event = const nvtxEventAttributes_t*;

  Table core(*callbacks, NVTX_CB_MODULE_CORE);
  core.set(NVTX_CBID_CORE_RangePushA, push<const char*>);
  core.set(NVTX_CBID_CORE_RangePushW, push<const wchar_t*>);
  core.set(NVTX_CBID_CORE_RangePushEx, push<Event>);
  core.set(NVTX_CBID_CORE_RangePop, pop);
  core.set(NVTX_CBID_CORE_RangeStartA, start<const char*>);
  core.set(NVTX_CBID_CORE_RangeStartW, start<const wchar_t*>);
  core.set(NVTX_CBID_CORE_RangeStartEx, start<Event>);
  core.set(NVTX_CBID_CORE_RangeEnd, end);

  Table domains(*callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, handle_for<nvtxDomainHandle_t, const char*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, handle_for<nvtxDomainHandle_t, const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, register_string<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, register_string<const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, push_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, pop_in);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, start_in<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, end_in);
  return 1;
}

// For a Python process whose NVTX had started before the recording, and so cannot be injected.
KS_EXPORT uint64_t ks_range_pushes() { return pushes; }
KS_EXPORT int ks_range_push(const char* name) { return push(name); }
KS_EXPORT int ks_range_pop() { return pop(); }

}  // namespace ks::nvtx
