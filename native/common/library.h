// NVIDIA's libraries are loaded at run time, so that one build serves CUDA 12 and 13 and loads without either.
#pragma once

#include <cupti_result.h>
#include <dlfcn.h>
#include <link.h>
#include <time.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

#define KS_EXPORT extern "C" __attribute__((visibility("default")))

// Calls a CUPTI function by name and throws ks::Error unless it succeeds.
#define KS_CUPTI(library, function, ...) (library).check(#function, KS_SYMBOL(library, function)(__VA_ARGS__))
#define KS_SYMBOL(library, function) (library).get<decltype(function)>(#function)

// Declares the parameters of a profiling call, zeroed and with their size.
#define KS_PARAMS(type, name) \
  type name{};                \
  name.structSize = type##_STRUCT_SIZE

namespace ks {

// From the environment. Empty if it is not set.
inline std::string variable(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

// CUPTI's own choice, CLOCK_REALTIME, can step in the middle of a recording.
inline uint64_t now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return uint64_t(time.tv_sec) * 1000000000 + time.tv_nsec;
}

struct Error : std::runtime_error {
  Error(CUptiResult status, const std::string& message) : std::runtime_error(message), status(status) {}
  CUptiResult status;
};

// For a C interface: the CUptiResult of running `body`, with the text of a failure left in `message`.
template <typename Body>
int status_of(Body body, std::string& message) {
  try {
    body();
    return CUPTI_SUCCESS;
  } catch (const Error& error) {
    message = error.what();
    return error.status;
  } catch (const std::bad_alloc&) {
    message = "out of host memory";
    return CUPTI_ERROR_OUT_OF_MEMORY;
  }
}

class Library {
 public:
  Library() = default;
  Library(const std::string& path, int flags = 0) : handle_(dlopen(path.c_str(), RTLD_LAZY | flags)) {}
  explicit operator bool() const { return handle_ != nullptr; }
  bool has(const char* name) const { return handle_ && dlsym(handle_, name); }

  const link_map& loaded() const {
    link_map* map = nullptr;
    dlinfo(handle_, RTLD_DI_LINKMAP, &map);
    return *map;
  }

  template <typename Function>
  Function* get(const char* name) const {
    void* symbol = handle_ ? dlsym(handle_, name) : nullptr;
    if (!symbol) throw Error(CUPTI_ERROR_API_NOT_IMPLEMENTED, std::string("the library has no ") + name);
    return reinterpret_cast<Function*>(symbol);
  }

  void check(const char* function, CUptiResult status) const {
    if (status == CUPTI_SUCCESS) return;
    const char* text = "an unknown error";
    KS_SYMBOL(*this, cuptiGetResultString)(status, &text);
    throw Error(status, std::string(function) + " returned " + text);
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace ks
