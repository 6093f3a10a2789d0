#include "collector/find_cupti.h"

#include <cuda.h>
#include <cupti_version.h>
#include <link.h>

#include <cstdlib>
#include <vector>

namespace ks {
namespace {

constexpr const char* kNames[] = {"libcupti.so.13", "libcupti.so.12"};

// Where CUPTI lies, seen from the CUDA runtime's folder: in CUDA 13's wheels, CUDA 12's wheels, and a toolkit.
constexpr const char* kBesideRuntime[] = {"/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/",
                                          "/../../../extras/CUPTI/lib64/"};

// CUPTI 12.8, 13.0 and 13.2 stop reusing their device buffers, sooner or later, once they trace copies. And with 13.0,
// a flush before XLA makes a graph has that graph fault on the GPU. 13.5 does neither.
constexpr uint32_t kFirstSound = 130500;
constexpr int kCuda13 = 13000;

int add_beside_runtime(dl_phdr_info* info, size_t, void* data) {
  const std::string path = info->dlpi_name;
  const std::string runtime = "/libcudart.so.";
  const size_t at = path.rfind(runtime);
  if (at == std::string::npos) return 0;
  for (const char* folder : kBesideRuntime) {
    const auto major = path.substr(at + runtime.size(), 2);
    static_cast<std::vector<std::string>*>(data)->push_back(path.substr(0, at) + folder + "libcupti.so." + major);
  }
  return 0;
}

Library load(const std::string& fallback) {
  if (const char* chosen = getenv("KERNELSIGHT_CUPTI"); chosen && *chosen) {
    if (Library library{fallback.empty() ? chosen : fallback}) return library;
    throw Error(CUPTI_ERROR_NOT_INITIALIZED, "KERNELSIGHT_CUPTI names a library that does not load");
  }
  for (const char* name : kNames) {
    if (Library loaded{name, RTLD_NOLOAD}) return loaded;
  }
  std::vector<std::string> candidates;
  dl_iterate_phdr(add_beside_runtime, &candidates);
  if (!fallback.empty()) candidates.push_back(fallback);
  for (const auto& path : candidates) {
    if (Library library{path}) return library;
  }
  throw Error(CUPTI_ERROR_NOT_INITIALIZED, "no CUPTI 12 or 13 was found; `kernelsight doctor` says how to get one");
}

Cupti described(const Library& library) {
  Cupti cupti{library, library.loaded().l_name, 0};
  KS_CUPTI(library, cuptiGetVersion, &cupti.version);
  return cupti;
}

}  // namespace

Cupti find_cupti(const std::string& fallback) {
  const Cupti cupti = described(load(fallback));
  // CUDA 12.0 and 12.1 kept the number of 11.8, whatever later headers say.
  constexpr uint32_t kCuda12 = 18;
  if (cupti.version < kCuda12 || cupti.path.find("libcupti.so.11") != std::string::npos) {
    throw Error(CUPTI_ERROR_NOT_COMPATIBLE, "its CUPTI is older than CUDA 12, the first that can be recorded");
  }
  return cupti;
}

std::optional<Cupti> replacement_for(const Cupti& found) {
  if (found.version >= kFirstSound || !variable("KERNELSIGHT_CUPTI").empty()) return {};
  const Library cuda("libcuda.so.1");
  int driver = 0;
  if (cuda) KS_SYMBOL(cuda, cuDriverGetVersion)(&driver);
  Dl_info self;
  if (driver < kCuda13 || !dladdr(reinterpret_cast<void*>(&replacement_for), &self)) return {};
  const std::string path = self.dli_fname;
  const Library shipped(path.substr(0, path.rfind('/')) + "/cupti/libcupti.so.13");
  return shipped ? std::optional(described(shipped)) : std::nullopt;
}

}  // namespace ks
