#include "collector/sharing.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "collector/host.h"
#include "collector/interpose.h"

namespace ks::sharing {
namespace {

constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};
constexpr uint64_t kHandoverPatienceNs = 2'000'000'000;

// CUPTI's own functions. Once intercepted, their names lead to ours.
struct Originals {
  decltype(cuptiActivityRegisterTimestampCallback)* register_clock;
  decltype(cuptiActivityRegisterCallbacks)* register_buffers;
  decltype(cuptiActivityEnable)*enable, *disable;
  decltype(cuptiActivityFlushAll)* flush;
  decltype(cuptiFinalize)* finalize;
} original;

// The program's launching threads and CUPTI's own read the atomics, with CUPTI's locks held.
struct Sharing {
  std::recursive_mutex mutex;
  Library cupti;
  Buffers ours;
  bool wanted = false;
  std::atomic<bool> active{false}, lent{false}, had_guest{false};

  std::atomic<CUpti_BuffersCallbackRequestFunc> guest_lend{nullptr};
  std::atomic<CUpti_BuffersCallbackCompleteFunc> guest_take{nullptr};
  std::atomic<int> guest_loans{0};
  CUpti_TimestampCallbackFunc guest_clock = nullptr;
  std::set<CUpti_ActivityKind> guest_kinds;
};
Sharing* self = new Sharing;

uint64_t default_clock() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return uint64_t(time.tv_sec) * 1000000000 + time.tv_nsec;
}

bool is_ours(CUpti_ActivityKind kind) { return std::count(std::begin(kKinds), std::end(kKinds), kind); }

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  const auto guest = self->lent ? self->guest_lend.load() : nullptr;
  if (!guest) return self->ours.lend(buffer, size, max_records);
  guest(buffer, size, max_records);
  if (*buffer) ++self->guest_loans;
}

void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t size, size_t valid) {
  if (self->ours.take(buffer, valid) || !buffer || self->guest_loans <= 0) return;
  self->guest_take.load()(context, stream, buffer, size, valid);
  --self->guest_loans;
}

// CUPTI goes on filling a buffer that it has begun, and converts a record's times when it completes. So one client's
// work must be finished and delivered before the next has its turn.
template <typename Done>
void deliver(Done done) {
  const uint64_t deadline = now_ns() + kHandoverPatienceNs;
  for (original.flush(0); !done() && now_ns() < deadline; original.flush(0)) usleep(1000);
  if (!done()) original.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

void note_loss() {
  host::note(
      "Another profiler, such as torch.profiler, took CUPTI's records for a time. The work that was launched "
      "meanwhile is in that profiler's trace, and is missing here.");
}

// CUPTI takes a new clock only while no kind is on. Ours are off, but a guest may have some on that we do not use.
void use_clock(CUpti_TimestampCallbackFunc clock) {
  for (auto kind : self->guest_kinds) original.disable(kind);
  original.register_clock(clock);
  for (auto kind : self->guest_kinds) original.enable(kind);
}

void use_guests_clock() { use_clock(self->guest_clock ? self->guest_clock : default_clock); }

// A guest's turn begins once it has given buffers and asked for records, in either order.
void lend_if_ready() {
  if (self->lent || !self->guest_lend || self->guest_kinds.empty()) return;
  self->had_guest = true;
  for (auto kind : kKinds) original.disable(kind);
  deliver(self->ours.all_returned);
  self->lent = true;
  use_guests_clock();
  if (self->wanted) note_loss();
}

void reclaim() {
  if (!self->lent) return;
  self->lent = false;  // first, or kinds that it still has on would keep asking it for buffers
  deliver([] { return self->guest_loans <= 0; });
  use_clock(now_ns);
  if (!self->wanted) return;
  for (auto kind : kKinds) original.enable(kind);
}

// What the rest of the process calls in place of CUPTI's functions.

CUptiResult CUPTIAPI guest_register_clock(CUpti_TimestampCallbackFunc clock) {
  std::lock_guard lock(self->mutex);
  if (!self->active || !clock) return original.register_clock(clock);
  self->guest_clock = clock;
  return self->lent ? original.register_clock(clock) : CUPTI_SUCCESS;
}

CUptiResult CUPTIAPI guest_register_buffers(CUpti_BuffersCallbackRequestFunc lend,
                                            CUpti_BuffersCallbackCompleteFunc take) {
  std::lock_guard lock(self->mutex);
  if (!self->active || !lend || !take) return original.register_buffers(lend, take);
  self->guest_take = take;
  self->guest_lend = lend;
  lend_if_ready();
  return CUPTI_SUCCESS;
}

CUptiResult CUPTIAPI guest_enable(CUpti_ActivityKind kind) {
  std::lock_guard lock(self->mutex);
  if (!self->active) return original.enable(kind);
  self->guest_kinds.insert(kind);
  lend_if_ready();
  if (!self->lent && is_ours(kind)) return CUPTI_SUCCESS;
  const CUptiResult status = original.enable(kind);
  if (status != CUPTI_SUCCESS) self->guest_kinds.erase(kind);
  if (self->guest_kinds.empty()) reclaim();
  return status;
}

CUptiResult CUPTIAPI guest_disable(CUpti_ActivityKind kind) {
  std::lock_guard lock(self->mutex);
  if (!self->active) return original.disable(kind);
  auto& kinds = self->guest_kinds;
  const bool was_on = kinds.erase(kind);
  if (!self->lent && is_ours(kind)) return CUPTI_SUCCESS;
  const CUptiResult status = original.disable(kind);
  // A guest may leave a kind of its own on for good. It has stopped once it no longer follows the GPU's work.
  const bool stopped = was_on && is_ours(kind) && std::none_of(kinds.begin(), kinds.end(), is_ours);
  if (stopped || kinds.empty()) reclaim();
  return status;
}

// Out of its turn a guest has nothing to flush, and forcing it would cost our running kernels their times.
CUptiResult CUPTIAPI guest_flush(uint32_t flags) {
  return !self->active || self->lent || self->guest_loans > 0 ? original.flush(flags) : CUPTI_SUCCESS;
}

CUptiResult CUPTIAPI guest_finalize() {
  std::unique_lock lock(self->mutex);
  if (!self->active) {
    lock.unlock();
    return original.finalize();
  }
  while (!self->guest_kinds.empty()) guest_disable(*self->guest_kinds.begin());
  self->guest_lend = nullptr;
  self->guest_clock = nullptr;
  return CUPTI_SUCCESS;
}

template <typename Function>
void intercept(const char* name, Function*& kept, Function* replacement) {
  if (kept) return;
  kept = self->cupti.get<Function>(name);
  interpose(name, reinterpret_cast<void*>(kept), reinterpret_cast<void*>(replacement));
}

}  // namespace

void begin(const Library& cupti, Buffers ours) {
  static std::once_flag hooks;
  // The lock may belong to a thread that the child does not have.
  std::call_once(hooks, [] { pthread_atfork(nullptr, nullptr, [] { self = new Sharing; }); });
  std::lock_guard lock(self->mutex);
  self->cupti = cupti;
  self->ours = ours;
  self->wanted = self->lent = self->had_guest = false;
  self->guest_lend = nullptr;
  self->guest_clock = nullptr;
  self->guest_loans = 0;
  self->guest_kinds.clear();
  intercept("cuptiActivityRegisterTimestampCallback", original.register_clock, guest_register_clock);
  intercept("cuptiActivityRegisterCallbacks", original.register_buffers, guest_register_buffers);
  intercept("cuptiActivityEnable", original.enable, guest_enable);
  intercept("cuptiActivityDisable", original.disable, guest_disable);
  intercept("cuptiActivityFlushAll", original.flush, guest_flush);
  if (cupti.has("cuptiFinalize")) intercept("cuptiFinalize", original.finalize, guest_finalize);
  cupti.check("cuptiActivityRegisterTimestampCallback", original.register_clock(now_ns));
  cupti.check("cuptiActivityRegisterCallbacks", original.register_buffers(lend_buffer, take_buffer));
  self->active = true;
}

void set_enabled(bool enabled) {
  std::lock_guard lock(self->mutex);
  self->wanted = enabled;
  if (self->lent) return enabled ? note_loss() : void();
  for (auto kind : kKinds) {
    if (enabled) self->cupti.check("cuptiActivityEnable", original.enable(kind));
    if (!enabled) self->cupti.check("cuptiActivityDisable", original.disable(kind));
  }
}

// Without the lock, so that a thread that opens a window does not wait for records to be parsed.
void flush(bool forced) {
  // A flush fails once a kernel has faulted, and what was recorded before that still counts.
  if (!self->lent) original.flush(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
}

bool had_guest() { return self->had_guest || self->guest_lend; }

void end() {
  std::lock_guard lock(self->mutex);
  if (!self->active.exchange(false) || !self->guest_lend) return;
  if (!self->lent) use_guests_clock();
  original.register_buffers(self->guest_lend, self->guest_take);
}

}  // namespace ks::sharing
