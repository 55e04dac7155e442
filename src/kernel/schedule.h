#pragma once

#include <array>
#include <compare>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

// Every choice that there is to make for one group. Each algorithm and device has a struct of its own, whose
// fields are the tuner's knobs. `schedule.cpp` names the fields, and `schedule/knobs.cpp` gives their values.

namespace strop {

/// Which loop of a Reduce its vectors run along.
enum VectorAxis : uint8_t { contiguous_axis, result_axis, reduced_axis };

/// Each stage as a vectorised loop nest. A zero leaves the choice to a rule.
struct LoopsSchedule {
  int grain = 0;         ///< points of work in a work item; 0 for all
  int tile_rows = 0;     ///< of the register tile, along the last axis but one
  int tile_vectors = 0;  ///< of the register tile, along the last axis
  int vector_axis = contiguous_axis;
  int split = 0;  ///< parts of a reduction that are summed apart (Halide's rfactor); 1 for none

  auto operator<=>(const LoopsSchedule&) const = default;
};

/// Several stages, a few rows at a time.
struct RowsSchedule {
  int tile_rows = 0;  ///< of the microkernel, if a stage is a contraction
  int tile_vectors = 0;
  int row_block = 0;  ///< rows in a work item
  int row_step = 0;   ///< rows that go through all stages together
  int unroll = 0;
  int fixed_point = 0;  ///< if 1, attention multiplies queries and keys as blocks of int16

  auto operator<=>(const RowsSchedule&) const = default;
};

/// The microkernel and the cache blocking of a GEMM. A block of 0 takes all.
struct GemmBlocking {
  int tile_rows = 0;         ///< of the microkernel: MR
  int tile_vectors = 0;      ///< of the microkernel, and so the width of a panel: NR, in vectors
  int row_block = 0;         ///< rows in a work item, or Winograd's tiles: MC
  int panel_block = 0;       ///< panels in a work item: NC, in panels
  int depth_block = 0;       ///< KC
  int unroll = 0;            ///< of the innermost loop of the sum
  int panels_first = 0;      ///< the loop order: if 1, threads share out the panels, and otherwise the rows
  int prefetch_weights = 0;  ///< see Tiling
  int fixed_point = 0;       ///< if 1, floats are multiplied as blocks of int16

  auto operator<=>(const GemmBlocking&) const = default;
};

/// A contraction over packed panels.
struct DirectSchedule : GemmBlocking {
  int depth_parts = 0;       ///< work items that share one sum (split K); 0 for one
  int prefetch_results = 0;  ///< see Tiling

  auto operator<=>(const DirectSchedule&) const = default;
};

/// A contraction in which each work item packs its own panels.
struct StreamedSchedule : GemmBlocking {
  int depth_parts = 0;
  int prefetch_results = 0;

  auto operator<=>(const StreamedSchedule&) const = default;
};

/// A 3×3 convolution with fewer multiplications.
struct WinogradSchedule : GemmBlocking {
  int winograd_tile = 0;     ///< the side of a tile of results: F(tile, 3)
  int shared_transform = 0;  ///< if 1, the input is transformed by a kernel of its own

  auto operator<=>(const WinogradSchedule&) const = default;
};

struct GpuLoopsSchedule {
  int block_threads = 0;
  int grain = 0;  ///< points of work in a block

  auto operator<=>(const GpuLoopsSchedule&) const = default;
};

struct GpuRowsSchedule {
  int block_threads = 0;
  int row_block = 0;  ///< rows in a block

  auto operator<=>(const GpuRowsSchedule&) const = default;
};

/// How a block's threads lie over its tile of a contraction.
struct GpuTile {
  int tensor_cores = 0;    ///< 1 for halves alone, and 2 for float32 too
  int thread_rows = 0;     ///< of a thread's register tile
  int thread_vectors = 0;  ///< of the same
  int threads_down = 0;
  int threads_across = 0;
  int threads_deep = 0;  ///< groups of threads that share each block of the depth
  int depth_block = 0;   ///< steps of the sum that go through shared memory together
  int buffers = 0;       ///< blocks of the depth that shared memory holds

  auto operator<=>(const GpuTile&) const = default;
};

/// A group of rows that has contractions. A block takes one tile's rows through all stages.
struct GpuAttentionSchedule : GpuTile {
  auto operator<=>(const GpuAttentionSchedule&) const = default;
};

struct GpuDirectSchedule : GpuTile {
  int depth_parts = 0;  ///< blocks that share one sum (split K); 0 for one

  auto operator<=>(const GpuDirectSchedule&) const = default;
};

using Algorithm =
    std::variant<LoopsSchedule, RowsSchedule, DirectSchedule, StreamedSchedule, WinogradSchedule,
                 GpuLoopsSchedule, GpuRowsSchedule, GpuAttentionSchedule, GpuDirectSchedule>;

/// Where a tensor's channels lie. Any larger value is the size of their blocks, as in NCHW16c.
constexpr int usual_layout = 0;  ///< as `assign_layouts` chose
constexpr int channels_first = 1;
constexpr int channels_last = 2;
constexpr int smallest_channel_block = 4;
constexpr int largest_channel_block = 64;

/// "usual", "NCHW", "NHWC" or "NCHW16c".
std::string layout_name(int layout);
/// The inverse, for any layout but the usual one.
std::optional<int> layout_named(std::string_view name);

struct LayoutPair {
  int reads = usual_layout;   ///< of what the group sums over, or of all that a map reads
  int writes = usual_layout;  ///< of its result, and of what its epilogue reads

  auto operator<=>(const LayoutPair&) const = default;
};

/// Producers that are computed for each tile of the group's result, as by Halide's compute_at.
struct TileFusion {
  int producers = 0;  ///< this many of the groups just before it
  int band_axis =
      0;         ///< counted in the result's memory from the outside. A tile has 1 of each axis before it.
  int band = 0;  ///< how much of that axis a tile has
  int slab = 0;  ///< how much of the innermost axis; 0 for all

  auto operator<=>(const TileFusion&) const = default;
};

/// A limit on the threads that share a group's kernels on a processor.
struct Parallelism {
  int threads = 0;  ///< 0 for all

  auto operator<=>(const Parallelism&) const = default;
};

/// The layouts and the fusion concern neighbouring groups too, so they are chosen for the whole graph.
struct Schedule {
  Algorithm algorithm{};
  Parallelism parallelism{};
  LayoutPair layouts{};
  TileFusion fusion{};

  /// The algorithm's struct, a base of that, or one of the other parts. Null if it has no such.
  template <class Part>
  Part* find() {
    Part* found = nullptr;
    const auto consider = [&]<class Own>(Own& own) {
      if constexpr (std::is_base_of_v<Part, Own>) found = &own;
    };
    std::visit(consider, algorithm);
    consider(parallelism);
    consider(layouts);
    consider(fusion);
    return found;
  }
  template <class Part>
  const Part* find() const {
    return const_cast<Schedule*>(this)->find<Part>();
  }
  template <class Part>
  bool is() const {
    return find<Part>() != nullptr;
  }
  /// The same, for a part that it must have.
  template <class Part>
  const Part& as() const {
    return *find<Part>();
  }

  auto operator<=>(const Schedule&) const = default;
};

/// Finds one field in a schedule, or gives null if its algorithm lacks it.
using Field = int* (*)(Schedule&);

/// The Field of a member, as in `field<&GemmBlocking::unroll>`.
template <auto member>
int* field(Schedule& schedule) {
  return [&]<class Part>(int Part::* own) {
    Part* part = schedule.find<Part>();
    return part != nullptr ? &(part->*own) : nullptr;
  }(member);
}

/// 0 where the algorithm lacks the field.
int value_of(Field field, Schedule schedule);

inline bool has_fixed_point(const Schedule& schedule) {
  return value_of(field<&GemmBlocking::fixed_point>, schedule) +
             value_of(field<&RowsSchedule::fixed_point>, schedule) !=
         0;
}

Schedule in_layouts(Schedule schedule, const LayoutPair& layouts);

/// Whether it leaves its neighbours alone: it has the usual layouts, and no producers.
inline bool is_local(const Schedule& schedule) {
  return schedule.layouts == LayoutPair() && schedule.fusion == TileFusion();
}

/// "direct", "winograd", "gpu_direct" and so on.
std::string_view algorithm_name(const Schedule& schedule);

/// "direct tile_rows=6 tile_vectors=4", without the fields that are zero.
std::string to_string(const Schedule& schedule);
/// The inverse. It checks only the form: see `applies` for the values.
std::optional<Schedule> parse_schedule(std::string_view text);
/// The layouts in the text of a schedule, which may be that of an earlier generator.
LayoutPair layouts_in(std::string_view text);

/// The value of each field of any algorithm, in a fixed order.
std::vector<int> factors_of(Schedule schedule);

/// `schedule` with the value of each field of its algorithm that `other` has too, under the same name.
Schedule with_factors_of(Schedule schedule, Schedule other);

/// How many fields differ.
int distance(const Schedule& a, const Schedule& b);

/// Makes one function of several, for std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace strop
