// The life of one recording in one process.
#pragma once

namespace ks {

constexpr const char* kRangeVariable = "KERNELSIGHT_RANGE";

namespace session {

// Starts or stops tracing if the window has opened or closed. It has taken effect when this returns.
void update_window();

}  // namespace session
}  // namespace ks
