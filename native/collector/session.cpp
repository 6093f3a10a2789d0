#include "collector/session.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>

#include "collector/activity.h"
#include "collector/calls.h"
#include "collector/find_cupti.h"
#include "collector/host.h"
#include "collector/interpose.h"
#include "collector/memory.h"
#include "collector/origins.h"
#include "collector/sharing.h"
#include "collector/spool.h"
#include "collector/stacks.h"

namespace ks::session {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 4ms;
constexpr uint64_t kFlushNs = 100'000'000;
constexpr uint64_t kExitPatienceNs = 2'000'000'000;
constexpr uint32_t kFirstToDetach = 24;       // before CUPTI 12.6, attaching again crashes a program that has graphs
constexpr uint32_t kFirstToTakeRefusal = 27;  // before CUPTI 12.9, refusing it a buffer crashes the program

// Returns the CUPTI that took the subscription. The replacement does not, if the program has already attached its own.
Cupti subscribe(const Cupti& found) {
  try {
    if (const auto replacement = replacement_for(found)) return calls::begin(replacement->library), *replacement;
  } catch (const Error&) {
    calls::end(false);
  }
  return calls::begin(found.library), found;
}

// Traces with one CUPTI for the life of the process, and sends it the program's own calls too. Returns its version.
uint32_t attach(const Cupti& found, size_t buffer_bytes) {
  static auto& chosen = *new std::optional<Cupti>;
  const bool is_first = !chosen;
  if (is_first) chosen = subscribe(found);
  if (!is_first) calls::begin(chosen->library);
  activity::begin(chosen->library, chosen->version < kFirstToTakeRefusal ? SIZE_MAX : buffer_bytes);
  // Last, so that the functions that we have intercepted lead to ours.
  if (is_first && chosen->path != found.path) redirect(found.library, chosen->library, "cupti");
  return chosen->version;
}

struct Options {
  std::string spool, cupti, range;
  bool profiler_api;
  size_t buffer_bytes;
};

class Session {
 public:
  explicit Session(const Options& options) : options_(options), spool_(options.spool), gate_(spool_.gate_open()) {}

  // Returns why this process cannot be traced, if it cannot. The spool says so too.
  std::string start() {
    host::set_idle(false);
    host::begin_spool(options_.range);
    stacks::begin();
    origins::begin();
    memory::begin();
    std::string failure;
    try {
      const Cupti found = find_cupti(options_.cupti);
      found.path.copy(spool_.state.cupti_path, sizeof spool_.state.cupti_path - 1);
      spool_.state.cupti_version = found.version;
      spool_.state.cupti_version = attach(found, options_.buffer_bytes);
      attached_ = true;
    } catch (const Error& error) {
      failure = error.status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
                    ? "another profiler (torch.profiler, Nsight, Proton) already holds CUPTI, which has room for one"
                    : error.what();
      host::note("A process was not recorded: " + failure + ".");
      calls::end(false);
    }
    update_window();

    // Only this thread writes. With every signal blocked it takes none meant for the program, nor dies of SIGXFSZ.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    writer_ = std::thread([this] { write_until_stopped(); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return failure;
  }

  // Waits up to `patience_ns` for launched work to finish.
  void stop(uint64_t patience_ns) {
    deadline_ = now_ns() + patience_ns;
    update_window();
    writer_.join();
    memory::end();
    origins::end();
    stacks::end();
  }

  // After `stop`. TEARDOWN_CUPTI=0 is how PyTorch, or its user, says that detaching is not safe in this process.
  bool may_detach() const {
    return attached_ && finished_work_ && spool_.state.cupti_version >= kFirstToDetach && !sharing::had_guest() &&
           variable("TEARDOWN_CUPTI") != "0";
  }

  void update_window() {
    std::lock_guard lock(window_mutex_);
    const bool wanted = attached_ && gate_ && !deadline_ && (options_.range.empty() || host::trigger_range_open()) &&
                        (!options_.profiler_api || calls::profiler_started());
    if (wanted == tracing_) return;
    tracing_ = wanted;
    if (wanted) host::set_recording(true);
    stacks::set_recording(wanted);
    memory::set_recording(wanted);
    if (!wanted) host::expect_records(false);
    try {
      sharing::set_enabled(wanted);
    } catch (const Error& error) {
      if (wanted) host::note(std::string("A process was not recorded: ") + error.what() + ".");
    }
    if (wanted) host::expect_records(true);
    if (!wanted) host::set_recording(false);
  }

 private:
  void write_until_stopped() {
    pthread_setname_np(pthread_self(), "kernelsight");
    for (spool_.state.drained = true; !deadline_; std::this_thread::sleep_for(kPoll)) {
      const bool gate = spool_.gate_open() && !spool_.state.write_error;
      if (gate_.exchange(gate) != gate) update_window();
      spool_.state.tracing = tracing_;
      spool_.state.launches = calls::launches();
      spool_.state.waiting = calls::waiting();
      if (now_ns() - spool_.state.flushed >= kFlushNs || memory::wants_flush()) flush(false);
      spool_.publish_state();
    }
    update_window();
    for (flush(false); !spool_.state.drained && now_ns() < deadline_; flush(false)) std::this_thread::sleep_for(kPoll);
    finished_work_ = spool_.state.drained;
    flush(true);
    spool_.state.tracing = spool_.state.waiting = false;
    spool_.state.finished = true;
    spool_.publish_state();
  }

  void flush(bool last) {
    const uint64_t began = now_ns();
    // Each goes before those that it refers to.
    spool_.state.drained = !attached_ || activity::drain(batch_, last);
    host::drain_spans(batch_);
    memory::drain(batch_);
    origins::drain(batch_);
    stacks::drain(batch_);
    host::drain_strings(batch_);
    spool_.append(batch_);
    spool_.state.flushed = began;
    spool_.publish_state();
    batch_.clear();
  }

  const Options options_;
  Spool spool_;
  Batch batch_;
  std::thread writer_;
  bool finished_work_ = false;
  std::mutex window_mutex_;
  std::atomic<bool> gate_, tracing_{false}, attached_{false};
  std::atomic<uint64_t> deadline_{0};
};

// A finished session is leaked: another thread may be just about to call it.
std::atomic<Session*> current;

// Returns the session that it stopped, if one was running.
const Session* stop(uint64_t patience_ns) {
  Session* session = current.exchange(nullptr);
  if (session) session->stop(patience_ns);
  return session;
}

// For a process that runs on, which must be left as it was found.
void leave(uint64_t patience_ns) {
  const Session* session = stop(patience_ns);
  sharing::end();
  calls::end(session && session->may_detach());
  host::set_idle(true);
}

std::string start(const Options& options) {
  if (current) return "this process is already being recorded";
  static std::once_flag hooks;
  std::call_once(hooks, [] { pthread_atfork(nullptr, nullptr, [] { current = nullptr; }); });
  auto* session = new Session(options);
  current = session;
  const std::string failure = session->start();
  // Registered after CUPTI has started, so that it runs before CUPTI is torn down.
  atexit([] { stop(kExitPatienceNs); });
  return failure;
}

}  // namespace

void update_window() {
  if (Session* session = current) session->update_window();
}

// The driver calls this from cuInit, in every process that has CUDA_INJECTION64_PATH set.
KS_EXPORT int InitializeInjection() {
  const Options options{variable("KERNELSIGHT_SPOOL"), variable("KERNELSIGHT_FALLBACK_CUPTI"), variable(kRangeVariable),
                        !variable("KERNELSIGHT_PROFILER_API").empty(),
                        strtoull(variable("KERNELSIGHT_BUFFER_BYTES").c_str(), nullptr, 10)};
  if (!options.spool.empty()) start(options);
  return 1;
}

// Records this process until ks_stop. Returns why it cannot, or an empty string.
KS_EXPORT const char* ks_start(const char* spool, const char* cupti, size_t buffer_bytes) {
  thread_local std::string failure;
  const bool busy = current;
  failure = start({spool, cupti, "", false, buffer_bytes});
  if (!busy && !failure.empty()) leave(0);
  return failure.c_str();
}

KS_EXPORT void ks_stop(uint64_t patience_ns) { leave(patience_ns); }

KS_EXPORT void ks_note(const char* text) { host::note(text); }

}  // namespace ks::session
