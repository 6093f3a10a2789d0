// Times kernels with one planted inefficiency against their mended twins, and prints a JSON line for each pair.
//
//   nvcc -O3 -lineinfo -arch=sm_90 benchmarks/pairs/*.cu -o pairs
//   ./pairs [NAME...]
//
// The lines that a profiler should blame end in a comment that names the finding. Every size is a multiple of its
// launch shape, so the kernels need no bounds checks.
#include <cstdio>
#include <map>

#include "harness.h"

// A function, because other files register their pairs before this file's globals are sure to exist.
static std::map<std::string, Result (*)()>& pairs() {
  static std::map<std::string, Result (*)()> registered;
  return registered;
}

Registration::Registration(const char* name, Result (*run)()) { pairs()[name] = run; }

void warn_on_failure(cudaError_t status, const char* call) {
  if (status != cudaSuccess) std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(status));
}

static bool report(const std::string& name) {
  try {
    const Result result = pairs().at(name)();
    std::printf("{\"pair\": \"%s\", \"planted_us\": %.1f, \"mended_us\": %.1f, \"agree\": %s}\n", name.c_str(),
                result.planted_us, result.mended_us, result.agree ? "true" : "false");
    std::fflush(stdout);
    return true;
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
    cudaGetLastError();  // Or the next pair would be blamed for it.
    return false;
  }
}

int main(int argc, char** argv) {
  std::vector<std::string> names(argv + 1, argv + argc);
  for (const std::string& name : names) {
    if (pairs().count(name)) continue;
    std::fprintf(stderr, "There is no pair named %s. The pairs are:", name.c_str());
    for (const auto& pair : pairs()) std::fprintf(stderr, " %s", pair.first.c_str());
    std::fprintf(stderr, "\n");
    return 2;
  }
  if (names.empty()) {
    for (const auto& pair : pairs()) names.push_back(pair.first);
  }
  // A disagreement is a result, not a failure: a profiler may give up on a program that exits with an error.
  bool ran = true;
  for (const std::string& name : names) ran &= report(name);
  return ran ? 0 : 1;
}
