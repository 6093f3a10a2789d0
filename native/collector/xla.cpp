#include "collector/xla.h"

#include <cstring>
#include <mutex>

#include "common/flat_map.h"

namespace ks::xla {
namespace {

constexpr size_t kMaxDepth = 32;

thread_local std::array<Instruction, kMaxDepth> open;
thread_local size_t depth;

struct Strings {
  std::mutex mutex;
  FlatMap<bool> handles;
};

// Never destroyed: static destructors call CUDA and NVTX too.
Strings& strings() {
  static auto* instance = new Strings;
  return *instance;
}

bool begins(const char* text, std::string_view prefix) { return text && !strncmp(text, prefix.data(), prefix.size()); }

}  // namespace

uint64_t Instruction::key() const {
  uint64_t key = 0;
  for (uint64_t handle : handles) key = mix(key, handle);
  return key | 1;
}

std::string Instruction::text() const {
  std::string joined;
  std::lock_guard lock(strings().mutex);
  for (uint64_t handle : handles) {
    // A payload that is laid out otherwise than its schema says must not crash the program.
    if (handle && strings().handles.find(handle)) joined += nvtx::text_behind(reinterpret_cast<const void*>(handle));
    joined += '\0';
  }
  return joined;
}

void see_string(nvtxStringHandle_t handle) {
  std::lock_guard lock(strings().mutex);
  strings().handles[uintptr_t(handle)] = true;
}

void enter(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event, const nvtxPayloadData_t* payloads,
           size_t count) {
  if (++depth > kMaxDepth) return;
  auto& handles = (open[depth - 1] = depth > 1 ? open[depth - 2] : Instruction{}).handles;
  if (!event) return;
  // A title is plain text if XLA has nothing more to say of it, as for a command buffer.
  const void* handle = event->messageType == NVTX_MESSAGE_TYPE_REGISTERED ? event->message.registered : nullptr;
  const char* plain = event->messageType == NVTX_MESSAGE_TYPE_ASCII ? event->message.ascii : nullptr;
  const char* title = handle ? nvtx::text_behind(handle).c_str() : plain;
  if (begins(title, "XlaModule:#")) {
    handles = {0, uintptr_t(handle)};
  } else if (begins(title, "Thunk:#")) {
    handles = {uintptr_t(handle), handles[Instruction::Module], handles[Instruction::CommonLocations]};
  } else {
    return;
  }
  if (!count) return;
  nvtx::payload_numbers(domain, payloads, count, [&handles](std::string_view name, uint64_t value) {
    if (name == "Common source locations") handles[Instruction::CommonLocations] = value;
    if (name == "HLO") handles[Instruction::Hlo] = value;
    if (name == "Source locations") handles[Instruction::Locations] = value;
    if (name == "Called HLO") handles[Instruction::CalledHlo] = value;
  });
  // JAX 0.11 lists "HLO" second with its true offset of 0, which to NVTX means "after the entry before".
  const bool is_misplaced = handles[Instruction::Hlo] && handles[Instruction::Hlo] == handles[Instruction::CalledHlo];
  if (is_misplaced && payloads->payload && payloads->size >= sizeof(uint64_t)) {
    memcpy(&handles[Instruction::Hlo], payloads->payload, sizeof(uint64_t));
  }
}

void leave() { depth -= depth > 0; }

const Instruction* running() {
  const bool is_known = depth && depth <= kMaxDepth && open[depth - 1].handles[Instruction::Title];
  return is_known ? &open[depth - 1] : nullptr;
}

}  // namespace ks::xla
