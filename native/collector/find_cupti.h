#pragma once

#include <optional>

#include "common/library.h"

namespace ks {

struct Cupti {
  Library library;
  std::string path;
  uint32_t version;
};

// A process has room for one CUPTI, so the program's own comes first: one that is loaded, else one installed beside
// its CUDA libraries, which it may load later. `fallback` is the recorder's choice, and may be empty.
// If that choice was the user's, through KERNELSIGHT_CUPTI, it comes before all.
Cupti find_cupti(const std::string& fallback);

// The CUPTI that is installed with this library, if it should trace in place of the one that was found.
std::optional<Cupti> replacement_for(const Cupti& found);

}  // namespace ks
