#pragma once

#include "base/target.h"
#include "kernel/contraction.h"
#include "kernel/group.h"
#include "kernel/schedule.h"

// What the algorithms are written with. Each is one function, in a file of its own.

namespace strop {

/// A range cut into blocks: position = block × size + inner.
struct Blocks {
  Var block;
  Var inner;  ///< its extent is smaller in the last block, if the size does not divide the range
  Sym position;
  Sym size;
};

/// A B operand rearranged into panels: [batch..., panel, depth..., column within the panel].
struct Packing {
  Stage stage;
  Scalar element;  ///< what to load in its place
};

/// A contraction's sums in memory, with a set for each part of its depth.
struct PartialSums {
  Store store;   ///< in place of its epilogue
  Stage finish;  ///< adds the parts up, and has the epilogue
};

/// Collects the buffers and kernels of one group, and numbers the variables that they need.
class KernelBuilder {
 public:
  KernelBuilder(const Group& group, const Schedule& schedule, const Target& target, int first_variable = 0);

  /// A new axis.
  Var local(const Sym& extent) { return {VarKind::local, next_variable_++, extent}; }
  /// A `size` of 0 makes one block.
  Blocks cut(const Sym& extent, int64_t size, VarKind kind);
  /// Returns its number.
  int add_buffer(Storage storage, const Sym& elements, DType dtype = DType::float32);

  /// The stage with offsets for indices. `offset` gives one, and by default follows the tensor's layout.
  using Offset = std::function<Sym(int tensor, const std::vector<Sym>& indices)>;
  Stage with_offsets(Stage stage, const Offset& offset = nullptr) const;

  /// Adds a buffer for panels of `width` columns. The caller decides where the stage that fills it runs.
  Packing pack(const Contraction& sum, int width, Storage storage);
  /// Adds the kernel that packs the B operand, and returns what to load in its place.
  Scalar add_panels(const Contraction& sum);
  /// If the stage's vectors would have to gather its weights, as with a depthwise filter, adds a kernel that
  /// packs them and returns the stage that reads those.
  Stage with_packed_weights(Stage stage);
  /// Puts the axes in the order of the result's memory, and joins neighbours that every access runs across
  /// without a jump, so that the vectorised loop is as long as it can be.
  Stage with_merged_axes(Stage stage);
  /// Adds a buffer that holds the sums of `whole` once for each value of `part`.
  PartialSums partial_sums(const Stage& whole, const Contraction& sum, const Var& part);
  /// The schedule's register tile.
  Tiling tiling(const Multiplier& multiplier = {}) const;
  const GemmBlocking& blocking() const { return schedule.as<GemmBlocking>(); }
  int panel_width() const { return blocking().tile_vectors * target.lanes; }
  /// `outer`, then the axes of row blocks and of panel blocks in the order that the schedule asks for.
  std::vector<Var> work_item_axes(std::vector<Var> outer, const Blocks& rows, const Blocks& columns) const;

  /// Adds a kernel that runs one stage, cut into work items of about `elements` points of work.
  /// `split` is as in a LoopsSchedule.
  void add_loops(Stage stage, int64_t elements, bool prepares, int split = 0);
  /// The same for one of the group's own stages on a processor, which may become several kernels.
  void add_split_loops(Stage stage, int64_t elements, int split);
  void add(Kernel kernel);

  const Group& group;
  const Schedule& schedule;
  const Target& target;
  Implementation result;

 private:
  Stage with_run_reduced_last(Stage stage);
  Stage with_partial_results(Stage stage, bool prepares, int split);
  void add_pieces(const Stage& stage, int64_t elements);
  void add_work_items(Stage stage, std::vector<Var> outer, int64_t elements, bool prepares);

  int next_variable_ = 0;
};

/// Enough work for a work item to outweigh handing it out, and little enough to balance the threads.
constexpr int64_t default_grain = 8192;

/// On a GPU, for a kernel whose schedule names no count.
constexpr int usual_block_threads = 256;

/// 1 where dynamic sizes make each of these axes 1 long, as in a step of decoding, and otherwise 0. It is the
/// constant 0 unless all are dynamic.
Sym is_one_row(const std::vector<Var>& axes);

inline Scalar negation(const Scalar& x) { return apply(Op::equal, {x, literal(DType::boolean, 0.0)}); }

void build(KernelBuilder& builder, const LoopsSchedule& schedule);
void build(KernelBuilder& builder, const RowsSchedule& schedule);
void build(KernelBuilder& builder, const DirectSchedule& schedule);
void build(KernelBuilder& builder, const StreamedSchedule& schedule);
void build(KernelBuilder& builder, const WinogradSchedule& schedule);
void build(KernelBuilder& builder, const GpuLoopsSchedule& schedule);
void build(KernelBuilder& builder, const GpuRowsSchedule& schedule);
void build(KernelBuilder& builder, const GpuAttentionSchedule& schedule);
void build(KernelBuilder& builder, const GpuDirectSchedule& schedule);

}  // namespace strop
