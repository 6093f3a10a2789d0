// What the CUTLASS motifs share. A is [m, k], B is [n, k] and D is [m, n], all row-major.
#pragma once

#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>
// This one needs those above.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include "host.cuh"

using Problem = cute::Shape<int, int, int, int>;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;

template <class Element>
constexpr int kPer16Bytes = 16 / sizeof(Element);

// D = A B', summed in fp32. `Recipe` names the types, the layouts, the tile and the schedules.
template <class Recipe>
struct Assembled {
  using In = typename Recipe::In;
  using Out = typename Recipe::Out;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, typename Recipe::Class, typename Recipe::Tile, typename Recipe::Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, Out, typename Recipe::LayoutD, kPer16Bytes<Out>,
      Out, typename Recipe::LayoutD, kPer16Bytes<Out>, typename Recipe::EpilogueSchedule>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(typename Epilogue::SharedStorage))>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, typename Recipe::Class, In, typename Recipe::LayoutA, kPer16Bytes<In>, In,
      typename Recipe::LayoutB, kPer16Bytes<In>, float, typename Recipe::Tile, typename Recipe::Cluster, Stages,
      typename Recipe::Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<typename Recipe::Shape, Mainloop, Epilogue>;
  using Operation = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
};

// The defaults of a recipe.
struct Dense {
  using Class = cutlass::arch::OpClassTensorOp;
  using Shape = Problem;
  using LayoutA = Rows;
  using LayoutB = Columns;
  using LayoutD = Rows;
  using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
  using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
};

template <class Stride>
Stride packed(int rows, int columns) {
  return cutlass::make_cute_packed_stride(Stride{}, cute::make_shape(rows, columns, 1));
}

inline cutlass::KernelHardwareInfo hardware() {
  cutlass::KernelHardwareInfo info;
  info.device_id = current_device();
  info.sm_count = sm_count();
  return info;
}

inline void check(cutlass::Status status) {
  require(status == cutlass::Status::kSuccess, cutlassGetStatusString(status));
}

template <class Operation>
void launch(const typename Operation::Arguments& arguments, void* workspace, int64_t workspace_bytes) {
  Operation operation;
  check(operation.can_implement(arguments));
  require(Operation::get_workspace_size(arguments) <= size_t(workspace_bytes), "the workspace is too small");
  check(operation.initialize(arguments, workspace));
  check(operation.run());
}
