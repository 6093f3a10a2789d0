// What the GPU did: CUPTI's activity records, reduced to ours.
#pragma once

#include "collector/records.h"
#include "common/library.h"

namespace ks::activity {

void begin(const Library& cupti, size_t buffer_bytes);

// Moves work into the batch. Returns whether that left nothing with CUPTI. The last gives up on unfinished work, which
// CUPTI never reports afterwards.
bool drain(Batch& batch, bool last);

}  // namespace ks::activity
