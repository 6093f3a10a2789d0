// What the stand-in driver and the stand-ins for CUPTI's deep probes tell each other.
#pragma once

#include <cuda.h>

#include <cstdint>

enum class Life { Starting, Over };

void deep_context(CUcontext context, Life life);

// Returns whether the launch is replayed.
bool deep_launch(CUcontext context, const char* symbol, uint64_t ns);

bool gpu_is_idle();

inline uint32_t device_of(CUcontext context) { return reinterpret_cast<uintptr_t>(context) - 1; }
