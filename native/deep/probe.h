// The three ways to measure one launch. They exclude one another, so a process has one of them.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>

#include "common/library.h"
#include "deep/plan.h"

namespace ks::deep {

struct Site {
  CUcontext context;
  CUdevice device;
};

// The GPU is idle at `begin` and `end`, and runs only the launch between them. One launch is measured at a time.
class Probe {
 public:
  virtual ~Probe() = default;

  // These two come from any thread, also while a launch is being measured in another context.
  virtual void created(const Site&) {}
  virtual void destroying(const Site&) {}

  // Whether it must be running at a function's first launch to measure a later one.
  virtual bool needs_first_launch() const { return false; }

  virtual void begin(const Site& site, const Target& target) = 0;

  // Returns lines of tab-separated cells: a metric and its value, after the cubin and offset where there is one.
  virtual std::string end(const Site& site, const Target& target) = 0;

  // In place of those two, for work that can be run again. Returns the rows of each of its launches.
  virtual std::vector<std::string> repeat(const Site&, size_t /*launches*/, const std::function<void()>& /*run*/) {
    throw Error(CUPTI_ERROR_NOT_SUPPORTED, "this probe measures one launch at a time");
  }

  // Lets go of the hardware, if others may want it. It is also called after `begin` or `end` has thrown.
  virtual void release(const Site&) {}
};

std::unique_ptr<Probe> replay_probe(const Library& cupti, const Plan& plan);
std::unique_ptr<Probe> count_probe(const Library& cupti, const Plan& plan);
std::unique_ptr<Probe> stall_probe(const Library& cupti, uint32_t version);

inline std::string instruction_row(uint64_t cubin, uint64_t offset, const std::string& metric, uint64_t value) {
  // SASS Metrics gives only the low half of a cubin's checksum.
  return std::to_string(uint32_t(cubin)) + "\t" + std::to_string(offset) + "\t" + metric + "\t" +
         std::to_string(value) + "\n";
}

}  // namespace ks::deep
