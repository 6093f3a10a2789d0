// A persistent, warp-specialised GEMM. One thread fills a ring of stages by TMA, and two warpgroups multiply them.
#include <cudaTypedefs.h>

#include <kernelsight/markers.cuh>

#include "patience.cuh"
#include "wgmma.cuh"

constexpr int kRows = 128, kColumns = 256;
constexpr int kBytesOfA = kRows * kRowBytes, kStageBytes = (kRows + kColumns) * kRowBytes;
constexpr int kMostStages = 4;
constexpr int kConsumers = 256, kBlock = kConsumers + 128;
constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;

// The markers' names. The epilogues come first, in the order of `specialised.EPILOGUES`.
enum Role { kStore, kGelu, kSigmoid, kLoad, kMultiply };

struct Plan {
  CUtensorMap a, b;
  float* d;
  int n, across, tiles, steps, stages;
  Role epilogue;
};

struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(shared_address(this)) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // On a new barrier, the phase of parity 1 counts as over.
  __device__ bool is_over(int parity) {
    int over;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(over)
                 : "r"(shared_address(this)), "r"(parity)
                 : "memory");
    return over;
  }
};

struct Ring {
  Barrier full[kMostStages], empty[kMostStages];
};

struct Cursor {
  int stage = 0, parity = 0;

  __device__ uint32_t tiles() const { return first_tile() + stage * kStageBytes; }

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

__device__ __forceinline__ void start_load(uint32_t tile, const CUtensorMap& map, int row, int step, Barrier& full) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :
               : "r"(tile), "l"(&map), "r"(step * kDepth), "r"(row), "r"(shared_address(&full))
               : "memory");
}

__device__ __forceinline__ void produce(const Plan& plan, Ring& ring, kernelsight::Marker marker, Patience patience) {
  Cursor at;
  for (int tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    const kernelsight::Region region(marker, kLoad);
    for (int step = 0; step < plan.steps; ++step, at.advance(plan.stages)) {
      if (!patience.until([&] { return ring.empty[at.stage].is_over(at.parity ^ 1); })) return;
      Barrier& full = ring.full[at.stage];
      full.arrive_expecting(kStageBytes);
      start_load(at.tiles(), plan.a, tile / plan.across * kRows, step, full);
      start_load(at.tiles() + kBytesOfA, plan.b, tile % plan.across * kColumns, step, full);
    }
  }
}

template <class T>
__device__ __forceinline__ void consume(const Plan& plan, Ring& ring, kernelsight::Marker marker, Patience patience) {
  const int group = threadIdx.x / 128;
  const auto release = [&](int stage) {
    if (threadIdx.x % 32 == 0) ring.empty[stage].arrive();
  };
  Cursor at;
  for (int tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    Sums left, right;
    left.pin(), right.pin();
    const uint64_t began = marker.begin();
    int in_use = 0;
    for (int step = 0; step < plan.steps; ++step, at.advance(plan.stages)) {
      patience.until([&] { return ring.full[at.stage].is_over(at.parity); });
      __syncwarp();
      const uint32_t a = at.tiles() + group * 64 * kRowBytes, b = at.tiles() + kBytesOfA;
      begin_products();
      left.multiply<T>(a, b);
      right.multiply<T>(a, b + 128 * kRowBytes);
      commit_products();
      await_products<1>();
      if (step) release(in_use);
      in_use = at.stage;
    }
    __syncwarp();
    await_products<0>();
    left.pin(), right.pin();
    release(in_use);
    marker.end(kMultiply, began);

    const kernelsight::Region region(marker, plan.epilogue);
    float* corner = plan.d + int64_t(tile / plan.across * kRows + group * 64) * plan.n + tile % plan.across * kColumns;
    const auto store = [&](auto finish) {
      left.store(corner, plan.n, finish);
      right.store(corner + 128, plan.n, finish);
    };
    if (plan.epilogue == kGelu) {
      store([](float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); });
    } else if (plan.epilogue == kSigmoid) {
      store([](float x) { return __fdividef(1, 1 + __expf(-x)); });
    } else {
      store([](float x) { return x; });
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock, 1)
    specialised_gemm(const __grid_constant__ Plan plan, kernelsight::Marker marker, Patience patience) {
  __shared__ Ring ring;
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < plan.stages; ++stage) {
      ring.full[stage].init(1);
      ring.empty[stage].init(kConsumers / 32);
    }
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" : : : "memory");
  }
  __syncthreads();
  // The warpgroups keep in step, so one warp's markers stand for both.
  if (threadIdx.x < kConsumers) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(kConsumerRegisters));
    consume<T>(plan, ring, marker.when(threadIdx.x < 32), patience);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(kProducerRegisters));
    if (threadIdx.x == kConsumers) produce(plan, ring, marker, patience);
  }
}

static CUtensorMap tensor_map(CUtensorMapDataType type, void* data, uint64_t rows, uint64_t k, uint32_t tile_rows) {
  void* encode = nullptr;
  cudaDriverEntryPointQueryResult found;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault, &found));
  require(found == cudaDriverEntryPointSuccess, "the driver has no cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {k, rows}, row_bytes[] = {2 * k};
  const cuuint32_t box[] = {kDepth, tile_rows}, steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encode)(
      &map, type, 2, data, sizes, row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(status == CUDA_SUCCESS, ("cuTensorMapEncodeTiled returned " + std::to_string(status)).c_str());
  return map;
}

// setmaxnreg would wait for ever for registers that the block was never given.
template <class Kernel>
void require_registers(Kernel kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  require(attributes.numRegs * kBlock >= kConsumerRegisters * kConsumers + kProducerRegisters * (kBlock - kConsumers),
          "the compiler gave the kernel too few registers");
}

static kernelsight::Markers& markers() {
  // Never destroyed: at exit, the CUDA runtime may go first.
  static auto* made =
      new kernelsight::Markers({"phase:memory_movement_copy", "phase:activation_gelu", "phase:activation_sigmoid",
                                "phase:memory_movement_copy", "phase:matmul_gemm"});
  return *made;
}

ENTRY specialised(int64_t dtype, void* a, void* b, float* d, int64_t m, int64_t n, int64_t k, int64_t stages,
                  int64_t epilogue) {
  return reporting([&] {
    require(m > 0 && n > 0 && k > 0 && m % kRows == 0 && n % kColumns == 0 && k % kDepth == 0,
            "m must be a multiple of 128, n of 256, and k of 64");
    // A consumer holds one stage while it waits for the next.
    require(stages >= 2 && stages <= kMostStages, "there must be 2 to 4 stages");
    require(epilogue >= kStore && epilogue <= kSigmoid, "there is no such epilogue");
    with_16_bit_type(dtype, [&](auto element) {
      using T = decltype(element);
      const int bytes = stages * kStageBytes + kTileAlignment, across = n / kColumns, tiles = m / kRows * across;
      allow_shared_bytes(specialised_gemm<T>, bytes);
      require_registers(specialised_gemm<T>);
      const auto type = std::is_same_v<T, __half> ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
      const Plan plan{tensor_map(type, a, m, k, kRows),
                      tensor_map(type, b, n, k, kColumns),
                      d,
                      int(n),
                      across,
                      tiles,
                      int(k / kDepth),
                      int(stages),
                      Role(epilogue)};
      patiently([&](Patience patience) {
        specialised_gemm<T><<<std::min(tiles, sm_count()), kBlock, bytes>>>(plan, markers().handle(), patience);
        check(markers().flush());
      });
    });
  });
}
