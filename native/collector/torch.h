#pragma once

namespace ks::torch {

// Notes, once, that the calling thread is inside torch.profiler, which finds CUPTI taken and goes without.
void look_for_profiler();

}  // namespace ks::torch
