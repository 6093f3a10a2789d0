// What one deep pass is to measure, and where its results go. record/passes.py is the other side.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ks::deep {

using Geometry = std::array<uint32_t, 6>;  // the grid, then the block

// One launch of a kernel with one shape.
struct Target {
  std::string id, symbol;
  Geometry geometry;
  int registers, shared;  // -1, unless they are needed to tell it from another kernel of the same name
  uint64_t skip;          // how many such launches go by first
  bool anywhere;          // whether launches outside the window count too
  uint32_t period;        // a stall sample is taken every 2^period cycles
  bool seen = false, done = false;
};

class Plan {
 public:
  explicit Plan(const std::string& folder);

  // Among all the program's processes, only the first to ask for a name gets it.
  bool claim(const std::string& name) const;
  void unclaim(const std::string& name) const;

  // The file appears whole or not at all.
  void write(const std::string& name, std::string_view content) const;

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  bool gate_open() const;

  std::string probe;
  bool alone = false;  // whether no other process will want the counters
  std::vector<std::string> metrics;
  std::vector<Target> targets;

 private:
  std::string folder_;
};

}  // namespace ks::deep
