// Element types, numbered as in `launching.DTYPES`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "host.cuh"

template <class Body>
void with_16_bit_type(int64_t dtype, Body body) {
  require(dtype == 0 || dtype == 1, "this dtype is not supported");
  dtype == 0 ? body(__half{}) : body(__nv_bfloat16{});
}

template <class Body>
void with_type(int64_t dtype, Body body) {
  dtype == 2 ? body(float{}) : with_16_bit_type(dtype, body);
}
