#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

enum class Algorithm : unsigned char {
  loops,     ///< each stage as vectorised loops
  rows,      ///< several stages, a few rows at a time
  direct,    ///< a contraction in register tiles, over packed panels
  streamed,  ///< the same, where each task packs its own panels
  winograd,  ///< a 3×3 convolution with fewer multiplications
};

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

/// Every choice that there is to make for one group, as a flat record. Any values give the right result;
/// fields that an algorithm has no use for stay zero.
///
/// On a GPU a task is a block, the register tile is a thread's, and a panel is as wide as that. The depth
/// goes through shared memory in blocks, of which `prefetch_weights` more are under way.
struct Schedule {
  Algorithm algorithm = Algorithm::loops;
  int winograd_tile = 0;      ///< the side of a tile of results: F(tile, 3)
  int own_panels = 0;         ///< 1 for the streamed algorithm
  int fixed_point = 0;        ///< if 1, data that meets quantized weights is summed as blocks of int16
  int tile_rows = 0;          ///< of the register tile
  int tile_vectors = 0;       ///< of the register tile, and so the width of a panel
  int row_block = 0;          ///< rows in a task (after a transform: tiles; loops: elements); 0 for all
  int row_step = 0;           ///< rows that go through all stages together
  int panel_block = 0;        ///< panels in a task; 0 for all
  int depth_block = 0;        ///< see Tiling
  int depth_parts = 0;        ///< tasks that share the blocks of one sum; 0 for one
  int unroll = 0;             ///< of the innermost loop of the sum
  int panels_first = 0;       ///< if 1, threads share out the panels, and otherwise the rows
  int shared_transform = 0;   ///< if 1, the input is transformed by a kernel of its own
  int prefetch_weights = 0;   ///< see Tiling
  int prefetch_results = 0;   ///< see Tiling
  int block_threads = 0;      ///< on a GPU, where no tile decides them
  int depth_groups = 0;       ///< of a block's threads, that share each block of the depth; 0 for one
  int tensor_cores = 0;       ///< 1 for halves alone, and 2 for float32 too
  int reads = usual_layout;   ///< the layout of what it sums over, or of all that a map reads
  int writes = usual_layout;  ///< of its result, and of what its epilogue reads

  auto operator<=>(const Schedule&) const = default;
};

/// Whether its products are of transformed factors.
inline bool transforms(const Schedule& schedule) { return schedule.algorithm == Algorithm::winograd; }

/// A schedule's two layouts.
struct LayoutPair {
  int reads = usual_layout;
  int writes = usual_layout;

  auto operator<=>(const LayoutPair&) const = default;
};

inline LayoutPair layouts_of(const Schedule& schedule) { return {schedule.reads, schedule.writes}; }
Schedule in_layouts(Schedule schedule, const LayoutPair& layouts);

/// "direct tile_rows=6 tile_vectors=4", without the fields that are zero.
std::string to_string(const Schedule& schedule);
/// The inverse. It checks only the form: see `applies` for the values.
std::optional<Schedule> parse_schedule(std::string_view text);

/// The value of each field but the algorithm.
std::vector<int> factors_of(const Schedule& schedule);

/// How many fields differ.
int distance(const Schedule& a, const Schedule& b);

}  // namespace strop
