#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "kernel/multiplier.h"
#include "kernel/schedule.h"

// The one form that every kernel takes: parallel axes, and a list of stages.

namespace strop {

/// Of a group. A stage with more stores than this is a transform, which needs all the registers.
constexpr int most_results = 4;

/// buffer[indices] = value.
struct Store {
  int buffer = 0;
  std::vector<Sym> indices;
  Scalar value;
  std::vector<Sym> conditions{};  ///< it is made only where none is negative
  std::vector<Scalar> lookups{};  ///< as for a load, with their limits
  Shape limits{};
  bool is_non_temporal = false;  ///< since the caches could not keep the whole tensor
};

/// When a stage makes its stores.
enum class Order : uint8_t {
  at_end,     ///< once, after the whole of `reduced`
  each_step,  ///< at each point of `reduced` in turn, with the combination so far: scans and scatters
  sorted,     ///< for each n of reduced[1], with the point of reduced[0] whose term is the n-th least
};

/// What a GPU multiplies with.
enum class GpuProducts : uint8_t {
  plain,   ///< each thread's own instructions
  halves,  ///< tensor cores
  split,   ///< tensor cores, on two parts of each float32
};

/// How a Contract stage keeps its sums in registers.
struct Tiling {
  int rows = 1;
  int vectors = 1;
  /// About this many steps of the sum are taken for all rows before the next; 0 for all.
  int depth_block = 0;
  int unroll = 1;
  bool prefetch_weights = false;  ///< fetch the next block of the packed factor while this one is in use
  bool prefetch_results = false;  ///< fetch what a tile's epilogue touches before the tile is summed
  bool skips_padding = false;     ///< leave out a tap that is padding for all of a tile's rows
  Multiplier multiplier{};
  /// Each tile of rows meets all panels before the next, and it is the next rows that are prefetched. No row
  /// is stored twice.
  bool streams_rows = false;
  /// On a GPU, how a block's threads lie over its tile and its depth.
  int threads_down = 0;
  int threads_across = 0;
  int threads_deep = 1;
  int buffers = 1;  ///< blocks of the depth that shared memory holds
  GpuProducts products = GpuProducts::plain;
};

/// How a Map or Reduce stage uses vector registers. A zero leaves the choice to its emitter.
struct Vectorization {
  int rows = 0;     ///< of the register tile, along the last axis but one
  int vectors = 0;  ///< of the register tile, along the last axis
  VectorAxis axis = contiguous_axis;
};

/// Gives a variable its value from data, for the rest of the loop that the stage is in.
struct Binding {
  Var variable;
  Scalar value;  ///< an integer
};

enum class StageKind : uint8_t { map, reduce, contract, scan, scatter, sort };

/// Runs a stage once for each value of `axis` at which `condition` holds.
struct Guard {
  Scalar condition{};  ///< without one, the stage just runs
  Var axis{VarKind::local, -1};
  bool is_rare = false;
};

/// For each point of `axes`: combine `term` over `reduced`, if there is a term, and then make the stores, in
/// whose values Op::accumulator is the result. Without a term it is a Map, with a tiling a Contract, and
/// otherwise a Reduce.
///
/// A Contract's axes end with its row and its column. Its term is a factor that does not use the column,
/// times one that is read from packed panels and does not use the row.
struct Stage {
  std::vector<Var> axes{};
  std::vector<Var> reduced{};
  Op combine = Op::add;
  Scalar term{};
  std::vector<Scalar> first{};  ///< parts of the stores, in the order that needs the fewest registers
  std::vector<Store> stores{};
  std::optional<Tiling> tiling{};
  Order order = Order::at_end;
  /// If set, a Contract sums integers for each value of reduced[0], and this is what that sum adds to a total
  /// of floats.
  Scalar of_block{};
  /// If set, a Contract of bytes uses vpmaddubsw, and splits its weights at the steps where this holds.
  Scalar saturates{};
  /// With these, a Reduce is over a tuple: sibling n is combined as the term is, and is the accumulator of
  /// store n + 1. A store may read the results of those before it.
  std::vector<Scalar> siblings{};
  Guard guard{};  ///< only on a processor, as are the next two
  Vectorization vectorization{};
  std::vector<Binding> bindings{};
  /// The serial loops around it, outermost first. Neighbouring stages share those that they both begin with.
  std::vector<Var> loops{};

  StageKind kind() const;
};

/// Each point of `parallel` is one work item, which runs the stages in order. Here every load and store has
/// one index, an element offset.
struct Kernel {
  std::vector<Var> parallel{};
  std::vector<Stage> stages{};
  Sym runs = 1;           ///< 0 at the sizes where another kernel takes its place
  bool prepares = false;  ///< it runs when the program is prepared, not on each call
  /// It only packs, by indices that no size moves. In a loop that does not change what it reads, it runs
  /// once.
  bool may_leave_loop = false;
  /// On a GPU, those that share each work item. On a processor, the most that share the kernel, or 0 for all.
  int threads = 0;
};

/// Where a buffer lives, and for how long.
enum class Storage : uint8_t {
  tensor,   ///< the group's tensor of the same number
  packed,   ///< written when the program is prepared
  shared,   ///< passed from one kernel to the next
  scratch,  ///< private to a work item: on a GPU, in shared memory if it fits
};

struct Buffer {
  Storage storage = Storage::tensor;
  DType dtype = DType::float32;
  Sym elements;
  bool is_constant = false;  ///< no call writes it
};

/// The kernels that compute one group, in order.
struct Implementation {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
};

/// One Reduce for each part of a tuple, in order.
std::vector<Stage> components_of(const Stage& stage);

/// The steps that a stage takes for each point of its axes. For sorts and segments it is an estimate.
Sym terms_of(const Stage& stage);
/// The distinct loads of all its expressions.
std::vector<Scalar> loads_in(const Stage& stage);
/// Whether any of its expressions or stores does.
bool uses(const Stage& stage, const Var& variable);
Stage substitute(Stage stage, const Substitution& values);
/// Applies `change` to each of its scalar expressions, and to each store's value and lookups.
void change_expressions(Stage& stage, const std::function<Scalar(const Scalar&)>& change);

/// An epilogue's store with `values` for its axes, `result` for the accumulator, and further `conditions`.
Store store_at(const Store& epilogue, const Substitution& values, const Scalar& result,
               std::vector<Sym> conditions);

/// The buffers that a kernel is passed: all that it uses but its scratch, in order.
std::vector<int> arguments_of(const Kernel& kernel, const std::vector<Buffer>& buffers);

/// Puts these stages into one more loop, outside those that they have.
void put_in_loop(std::span<Stage> stages, const Var& axis);

std::string_view name_of(StageKind kind);
std::string to_string(const Stage& stage);
std::string to_string(const Implementation& implementation);

}  // namespace strop
