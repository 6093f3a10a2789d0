// Four phases in one launch. Each has data of its own, and a grid-wide barrier keeps them from overlapping.
#include <kernelsight/markers.cuh>

#include "patience.cuh"
#include "tiled.cuh"

// In the order of `megakernel.PHASES`, and of the markers' names.
enum Phase { kAdd, kGather, kSum, kMultiply, kPhases };

template <class T>
struct Plan {
  int order;  // Two bits for each phase, the first lowest.
  int rounds;
  unsigned long long* arrivals;

  const Pack<T>*left, *right;
  Pack<T>* added;
  int64_t add_packs;

  const Pack<T>* table;
  RowMap map;
  Pack<T>* gathered;
  int64_t gather_packs;

  const Pack<T>* terms;
  float* sums;
  int64_t sum_rows, sum_packs;

  Product<T> product;
};

// The count only rises, and is a multiple of the grid between barriers. So launches need no reset between them.
__device__ __forceinline__ void meet(unsigned long long* arrivals, Patience& patience) {
  if (threadIdx.x == 0) {
    const unsigned long long all = (atomicAdd(arrivals, 1) / gridDim.x + 1) * gridDim.x;
    patience.until([=] { return *static_cast<volatile unsigned long long*>(arrivals) >= all; });
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    four_phases(Plan<T> plan, kernelsight::Marker marker, Patience patience) {
  for (int turn = 0; turn < plan.rounds * kPhases; ++turn) {
    const int phase = plan.order >> 2 * (turn % kPhases) & 3;
    meet(plan.arrivals, patience);
    const kernelsight::Region region(marker.when(threadIdx.x == 0), phase);
    if (phase == kAdd) add_packs(plan.left, plan.right, plan.added, plan.add_packs);
    if (phase == kGather) gather_rows(plan.table, plan.map, plan.gathered, plan.gather_packs);
    if (phase == kSum) sum_rows(plan.terms, plan.sums, plan.sum_rows, plan.sum_packs);
    if (phase == kMultiply) multiply_tiles(plan.product);
    __syncthreads();
  }
}

static kernelsight::Markers& markers() {
  // Never destroyed: at exit, the CUDA runtime may go first.
  static auto* made = new kernelsight::Markers(
      {"phase:elementwise_add", "phase:memory_movement_gather", "phase:reduction_sum", "phase:matmul_gemm"});
  return *made;
}

template <class T>
void launch(Plan<T> plan) {
  int resident;
  allow_shared_bytes(four_phases<T>, kTiledSharedBytes);
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, four_phases<T>, kThreads, kTiledSharedBytes));
  patiently([&](Patience patience) {
    kernelsight::Marker marker = markers().handle();
    void* arguments[] = {&plan, &marker, &patience};
    // A cooperative launch fails unless all its blocks can run at once.
    check(cudaLaunchCooperativeKernel(four_phases<T>, std::min(resident, 2) * sm_count(), kThreads, arguments,
                                      kTiledSharedBytes));
    check(markers().flush());
  });
}

// `arrivals` starts at zero.
ENTRY megakernel(int64_t dtype, int64_t order, int64_t rounds, unsigned long long* arrivals,                          //
                 const void* left, const void* right, void* added, int64_t add_count,                                 //
                 const void* table, const int32_t* index, void* gathered, int64_t gather_rows, int64_t gather_width,  //
                 const void* terms, float* sums, int64_t sum_rows, int64_t sum_width,                                 //
                 const void* a, const void* b, float* d, int64_t m, int64_t n, int64_t k) {
  return reporting([&] {
    with_16_bit_type(dtype, [&](auto element) {
      using T = decltype(element);
      const auto in = [](const void* data) { return static_cast<const Pack<T>*>(data); };
      const auto out = [](void* data) { return static_cast<Pack<T>*>(data); };
      launch<T>({int(order), int(rounds), arrivals,                        //
                 in(left), in(right), out(added), packs_of<T>(add_count),  //
                 in(table), row_map(index, packs_of<T>(gather_width)), out(gathered),
                 packs_of<T>(gather_rows * gather_width),            //
                 in(terms), sums, sum_rows, packs_of<T>(sum_width),  //
                 product_of<T>(a, b, d, m, n, k)});
    });
  });
}
