// The C interface of every motif. An entry takes device pointers and 64-bit integers, launches on the default stream,
// and returns null or what went wrong.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#define ENTRY extern "C" __attribute__((visibility("default"))) const char*

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

inline void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

template <class Body>
const char* reporting(Body body) {
  static thread_local std::string failure;
  try {
    body();
    check(cudaGetLastError());
    return nullptr;
  } catch (const std::exception& error) {
    cudaGetLastError();  // Or the next job would be blamed.
    failure = error.what();
    return failure.c_str();
  }
}

inline int current_device() {
  int device;
  check(cudaGetDevice(&device));
  return device;
}

inline int sm_count() {
  int count;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, current_device()));
  return count;
}
