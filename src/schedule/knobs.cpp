#include "kernel/convolution_3x3.h"
#include "kernel/tiles.h"
#include "kernel/toom_cook.h"
#include "schedule/gpu.h"

namespace strop {
namespace {

constexpr int most_tile_vectors = 6;
constexpr int tallest_tile = 14;
constexpr int most_unroll = 4;
constexpr int many_threads = 16;

// Estimates of what is too little for one thread, or too short to cut.
constexpr int64_t results_of_a_thread = 1 << 13;
constexpr double operations_of_a_thread = 1 << 19;
constexpr int64_t fewest_terms_to_split = 16;

Values below(int64_t limit, Values values) {
  values.erase(values.lower_bound(limit), values.end());
  return values;
}

Values flag_if(bool matters) { return matters ? Values{0, 1} : Values{0}; }

const GemmBlocking& gemm(const Schedule& schedule) { return schedule.as<GemmBlocking>(); }

/// The knobs of a contraction.
struct Gemm {
  int64_t rows(const Schedule& s) const { return products_of(work, s).rows; }
  int64_t vectors(const Schedule& s) const {
    return ceil_div(products_of(work, s).columns, setting.target.lanes);
  }
  /// Many threads need smaller tiles, or some get none.
  Breadth tile_breadth() const { return setting.target.threads >= many_threads ? Breadth::wide : breadth; }

  /// A small group's tap has too few steps to pay for its tests of the padding. If a tile is one line
  /// of the image, the compiler settles most of them.
  bool takes_lines() const {
    return work.is_grouped() && work.padded && work.line > 0 && work.line <= tallest_tile;
  }

  Values fixed_points() const {
    if (!work.fixed_point || setting.opt_level < 3) return {0};
    if (work.fixed_point->long_block == 0) return among(breadth, {1}, {0});
    return flag_if(setting.target.rates.int16 > 1);
  }

  /// None where Winograd does not apply.
  Values winograd_tiles() const {
    // Its transforms take a vector of channels at a time, and a first layer has only three.
    const int64_t channels = work.is_weight_gradient ? work.rows / 9 : work.depth / work.taps;
    if (!work.image || setting.opt_level < 3 ||
        (breadth == Breadth::likely && 2 * channels < setting.target.lanes))
      return {};
    if (work.image->is_line) return {tile_side_of_a_line};
    Values sides;
    const int largest = is_integer(work.multiplier.sum) ? 2 : largest_winograd_tile;
    for (int side = 2; side <= largest; ++side) sides.insert(side);
    return sides;
  }

  Values tile_widths(const Schedule& s) const {
    Values widths;
    for (const int64_t width : among(breadth, {2, 3, 4}, {1, 5, most_tile_vectors}))
      widths.insert(std::min(ceil_div(width, work.multiplier.registers()), vectors(s)));
    return widths;
  }

  Values tile_heights(const Schedule& s) const {
    // Beyond this the rows' pointers may spill from the general registers, of which Arm has twice as many.
    const int most_row_pointers = setting.target.is_arm() ? tallest_tile : 12;
    const int temporaries = products_of(work, s).temporaries(gemm(s).tile_vectors, setting.target);
    const int room = std::max(
        most_tile_rows(gemm(s).tile_vectors * work.multiplier.registers(), setting.target, temporaries), 1);
    const int most = std::min(room, most_row_pointers);
    Values heights;
    for (const int64_t height : among(tile_breadth(), {most, most - 1, most * 2 / 3 + 1},
                                      {std::min(room, tallest_tile), most - 2, (most + 1) / 2})) {
      // Where the rows are fixed, the same number of tiles may cover them with lower ones.
      const int64_t some = std::clamp<int64_t>(height, 1, room);
      heights.insert(work.fixed_rows ? ceil_div(rows(s), ceil_div(rows(s), some)) : some);
    }
    if (takes_lines()) heights.insert(std::min<int64_t>(work.line, room));
    return heights;
  }

  /// Blocks that cut the rows into a few work items for each thread, or into a few tiles each.
  Values row_blocks(const Schedule& s) const {
    const int64_t threads = setting.target.threads;
    const bool fixed = work.fixed_rows;
    Values blocks;
    if (fixed || s.is<StreamedSchedule>()) blocks.insert(0);
    if (takes_lines()) blocks.insert(work.line);
    for (const int64_t parts :
         among(breadth, {1, threads, 2 * threads, 4 * threads, 7 * threads}, {3 * threads, 14 * threads})) {
      if (parts > 1 || !fixed)
        blocks.insert(fixed && rows(s) % parts == 0 ? rows(s) / parts
                                                    : round_up(ceil_div(rows(s), parts), gemm(s).tile_rows));
    }
    if (s.is<StreamedSchedule>()) return blocks;  // each block of rows packs the panels again
    for (const int64_t tiles : among(breadth, {1, 2, 4, 8, 16}, {3, 6, 32})) {
      if (tiles * gemm(s).tile_rows < rows(s) || !fixed) blocks.insert(tiles * gemm(s).tile_rows);
    }
    return blocks;
  }

  Values panel_blocks(const Schedule& s) const {
    const int64_t panels = ceil_div(vectors(s), gemm(s).tile_vectors);
    const int64_t each = ceil_div(panels, setting.target.threads);
    if (s.is<StreamedSchedule>()) return below(panels, among(breadth, {0, 2, 3, 4, 6, 8}, {1, 5, 12, 16}));
    return below(panels, among(breadth, {0, 1, 2, 4, each}, {3, 8, ceil_div(each, 2)}));
  }

  Values depth_blocks(const Schedule& s) const {
    const int64_t depth = products_of(work, s).depth;
    Values blocks = below(depth, among(breadth, {0, 128, 256, 512, 1024}, {32, 64, 192, 384, 768, 2048}));
    if (depth > longest_unblocked_sum) blocks.erase(0);
    return blocks;
  }

  Values depth_parts(const Schedule& s) const {
    const int64_t threads = setting.target.threads;
    if (s.is<DirectSchedule>()) {  // whose sums are split only where the result is too small to share out
      const bool is_small = work.batch * work.rows * work.columns < threads * results_of_a_thread;
      return is_small && threads > 1 && s.as<DirectSchedule>().fixed_point == 0
                 ? among(breadth, {0}, {2, threads})
                 : Values{0};
    }
    if (gemm(s).depth_block == 0) return {0};
    Values parts = below(ceil_div(work.depth, gemm(s).depth_block) + 1,
                         among(breadth, {0, threads, 4 * threads}, {2 * threads, 8 * threads}));
    parts.erase(1);
    return parts;
  }

  /// About 48 multiplications in a turn hide the loop's own instructions. On Skylake, BERT gains 4% by that
  /// with AVX-512, and 8% with AVX2.
  int likely_unroll(const Schedule& s) const {
    if (work.multiplier.kind == Multiplier::Kind::vpmaddwd) return 2;  // 4% on Zen 3; 4 turns lose on Skylake
    if (gemm(s).tile_rows == 1) return 1;                              // it waits for its weights
    const bool is_short =
        gemm(s).tile_rows * gemm(s).tile_vectors <= 12 && products_of(work, s).panels.operations == 0;
    return is_short ? most_unroll : 2;
  }

  Values unrolls(const Schedule& s) const { return among(breadth, {likely_unroll(s)}, {1, 2, most_unroll}); }

  Workload work;
  Setting setting;
  Breadth breadth;
};

std::vector<Template> gemm_templates(const Gemm& knobs) {
  const auto by = [&](Values (Gemm::*values)(const Schedule&) const) {
    return std::bind_front(values, knobs);
  };
  const auto flags = always(flag_if(knobs.breadth == Breadth::wide));
  const auto around_blocking = [&](std::vector<Knob> all, const std::vector<Knob>& after) {
    all.insert(
        all.end(),
        {{field<&GemmBlocking::tile_vectors>, by(&Gemm::tile_widths)},
         {field<&GemmBlocking::tile_rows>, by(&Gemm::tile_heights)},
         {field<&GemmBlocking::row_block>, by(&Gemm::row_blocks)},
         {field<&GemmBlocking::panel_block>, by(&Gemm::panel_blocks)},
         {field<&GemmBlocking::panels_first>,
          [](const Schedule& s) { return flag_if(gemm(s).row_block != 0 && gemm(s).panel_block != 0); }},
         {field<&GemmBlocking::depth_block>, by(&Gemm::depth_blocks)},
         {field<&GemmBlocking::unroll>, by(&Gemm::unrolls)},
         {field<&GemmBlocking::prefetch_weights>, flags}});
    all.insert(all.end(), after.begin(), after.end());
    return all;
  };
  std::vector<Template> templates{
      {DirectSchedule(), around_blocking({{field<&GemmBlocking::fixed_point>, always(knobs.fixed_points())}},
                                         {{field<&DirectSchedule::depth_parts>, by(&Gemm::depth_parts)},
                                          {field<&DirectSchedule::prefetch_results>, flags}})}};
  if (knobs.work.may_stream) {
    templates.push_back({StreamedSchedule(),
                         around_blocking({}, {{field<&StreamedSchedule::depth_parts>, by(&Gemm::depth_parts)},
                                              {field<&StreamedSchedule::prefetch_results>, flags}})});
  }
  if (const Values sides = knobs.winograd_tiles(); !sides.empty()) {
    const auto may_share = [batch = knobs.work.batch](const Schedule& s) {
      return flag_if(gemm(s).panel_block != 0 && batch == 1);
    };
    templates.push_back({WinogradSchedule(),
                         around_blocking({{field<&WinogradSchedule::winograd_tile>, always(sides)},
                                          {field<&GemmBlocking::fixed_point>, always(knobs.fixed_points())}},
                                         {{field<&WinogradSchedule::shared_transform>, may_share}})});
  }
  return templates;
}

Template attention_template(const Gemm& knobs) {
  const Target& target = knobs.setting.target;
  const Breadth breadth = knobs.breadth;
  const int registers = knobs.work.multiplier.registers();
  const auto heights = [=](const Schedule& s) {
    Values rows;
    for (const int64_t wish : among(breadth, {4, 8}, {2, 6, 12}))
      rows.insert(
          std::min<int64_t>(wish, most_tile_rows(s.as<RowsSchedule>().tile_vectors * registers, target)));
    return rows;
  };
  const auto steps = [=](const Schedule& s) {
    Values rows;
    for (const int64_t tiles : among(breadth, {1, 2, 4}, {3, 8}))
      rows.insert(tiles * s.as<RowsSchedule>().tile_rows);
    return rows;
  };
  return {
      RowsSchedule(),
      {{field<&RowsSchedule::fixed_point>, always(knobs.fixed_points())},
       {field<&RowsSchedule::tile_vectors>,
        always(among(breadth, {2 / registers, 4 / registers}, {1, 3 / registers}))},
       {field<&RowsSchedule::tile_rows>, heights},
       {field<&RowsSchedule::row_step>, steps},
       {field<&RowsSchedule::row_block>, always(among(breadth, {8, 16, 32, 64, 128, 256}, {48, 96, 512}))},
       {field<&RowsSchedule::unroll>, always(among(breadth, {1}, {2, most_unroll}))}}};
}

Template rows_template(Breadth breadth) {
  const auto steps = [=](const Schedule& s) {
    return among(breadth, {2, 4, std::min(s.as<RowsSchedule>().row_block, 8)}, {1, 16});
  };
  return {RowsSchedule(),
          {{field<&RowsSchedule::row_block>, always(among(breadth, {4, 8, 16, 32, 64}, {1, 2, 128}))},
           {field<&RowsSchedule::row_step>, steps}}};
}

Template loops_template(const Workload& work, const Target& target, Breadth breadth) {
  std::vector<Knob> knobs{
      {field<&LoopsSchedule::grain>, always(among(breadth, {1 << 11, 1 << 13, 1 << 15, 1 << 17},
                                                  {1 << 9, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20}))},
      {field<&LoopsSchedule::tile_vectors>, always(among(breadth, {0}, {1, 2, 4}))}};
  if (work.terms == 1) return {LoopsSchedule(), knobs};
  const auto heights = [=](const Schedule& s) {
    const int room = most_loop_sums(target) / std::max(s.as<LoopsSchedule>().tile_vectors, 1);
    return below(room + 1, among(breadth, {0}, work.is_window ? Values{4, 7, 8, 10, 14, 16} : Values{2, 4}));
  };
  knobs.push_back({field<&LoopsSchedule::tile_rows>, heights});
  if (work.terms < fewest_terms_to_split || work.is_window) return {LoopsSchedule(), knobs};
  knobs.push_back({field<&LoopsSchedule::vector_axis>,
                   always(among(breadth, {contiguous_axis}, {result_axis, reduced_axis}))});
  knobs.push_back({field<&LoopsSchedule::split>,
                   always(below(work.terms, among(breadth, {0}, {1, target.threads, 4 * target.threads})))});
  return {LoopsSchedule(), knobs};
}

/// A small kernel may be faster on fewer threads, since its data then stays on their cores.
Values thread_counts(const Workload& work, const Target& target, Breadth breadth) {
  if (work.operations > operations_of_a_thread * target.threads) return {0};
  return below(target.threads, among(breadth, {0}, {1, target.threads / 4, target.threads / 2}));
}

bool has_tiles(const Workload& work, const Setting& setting) {
  return work.has_contraction && setting.opt_level >= 2;
}

/// Whether each schedule's values give right and compilable code, if its algorithm can compute the work.
struct Validity {
  bool operator()(const LoopsSchedule& s) const {
    const int64_t sums = int64_t{std::max(s.tile_rows, 1)} * std::max(s.tile_vectors, 1);
    return s.grain > 0 && s.vector_axis <= reduced_axis && sums <= most_loop_sums(setting.target);
  }
  bool operator()(const RowsSchedule& s) const {
    return s.row_block > 0 && s.row_step > 0 && wide().fixed_points().contains(s.fixed_point) &&
           (has_tiles(work, setting) ? fits_registers(s.tile_rows, s.tile_vectors, s.unroll)
                                     : s.tile_rows == 0);
  }
  bool operator()(const DirectSchedule& s) const {
    return wide().fixed_points().contains(s.fixed_point) && is_valid(s);
  }
  bool operator()(const StreamedSchedule& s) const { return s.fixed_point == 0 && is_valid(s); }
  bool operator()(const WinogradSchedule& s) const {
    return wide().winograd_tiles().contains(s.winograd_tile) &&
           wide().fixed_points().contains(s.fixed_point) && is_valid(s);
  }
  bool operator()(const auto& /*of_a_gpu*/) const { return fits_gpu(schedule, work, setting); }

  bool is_valid(const GemmBlocking& s) const {
    const int64_t longest_sum = s.depth_block != 0 ? s.depth_block : products_of(work, schedule).depth;
    return fits_registers(s.tile_rows, s.tile_vectors, s.unroll) && longest_sum <= longest_unblocked_sum;
  }
  bool fits_registers(int rows, int vectors, int unroll) const {
    return vectors >= 1 && vectors <= most_tile_vectors && rows >= 1 &&
           rows <= most_tile_rows(vectors, setting.target) && unroll <= most_unroll;
  }
  Gemm wide() const { return {work, setting, Breadth::wide}; }

  const Schedule& schedule;
  const Workload& work;
  const Setting& setting;
};

}  // namespace

std::vector<Template> templates_of(const Workload& work, const Setting& setting, Breadth breadth) {
  if (setting.target.gpu) return {gpu_template(work, setting, breadth)};
  std::vector<Template> templates;
  if (work.kind == Workload::Kind::rows) {
    templates = {has_tiles(work, setting) ? attention_template({work, setting, breadth})
                                          : rows_template(breadth)};
  } else if (work.kind == Workload::Kind::contraction && has_tiles(work, setting)) {
    templates = gemm_templates({work, setting, breadth});
  } else {
    templates = {loops_template(work, setting.target, breadth)};
  }
  for (Template& each : templates)
    each.knobs.push_back(
        {field<&Parallelism::threads>, always(thread_counts(work, setting.target, breadth))});
  return templates;
}

bool applies(const Schedule& schedule, const Workload& work, const Setting& setting) {
  const auto is_its_own = [&](const Template& each) {
    return each.blank.index() == schedule.algorithm.index();
  };
  return std::ranges::min(factors_of(schedule)) >= 0 &&
         std::ranges::any_of(templates_of(work, setting, Breadth::wide), is_its_own) &&
         std::visit(Validity{schedule, work, setting}, schedule.algorithm);
}

}  // namespace strop
