#include "kernel/schedule.h"

#include <algorithm>
#include <charconv>

namespace strop {
namespace {

struct NamedAlgorithm {
  std::string_view name;
  Algorithm blank;
};

constexpr std::array<NamedAlgorithm, std::variant_size_v<Algorithm>> algorithms{{
    {"loops", LoopsSchedule()},
    {"rows", RowsSchedule()},
    {"direct", DirectSchedule()},
    {"streamed", StreamedSchedule()},
    {"winograd", WinogradSchedule()},
    {"gpu_loops", GpuLoopsSchedule()},
    {"gpu_rows", GpuRowsSchedule()},
    {"gpu_attention", GpuAttentionSchedule()},
    {"gpu_direct", GpuDirectSchedule()},
}};

/// Fields of different algorithms share a name where they mean the same.
struct NamedField {
  std::string_view name;
  Field field;
};

constexpr auto algorithm_fields = std::to_array<NamedField>({
    {"grain", field<&LoopsSchedule::grain>},
    {"tile_rows", field<&LoopsSchedule::tile_rows>},
    {"tile_vectors", field<&LoopsSchedule::tile_vectors>},
    {"vector_axis", field<&LoopsSchedule::vector_axis>},
    {"split", field<&LoopsSchedule::split>},

    {"tile_rows", field<&RowsSchedule::tile_rows>},
    {"tile_vectors", field<&RowsSchedule::tile_vectors>},
    {"row_block", field<&RowsSchedule::row_block>},
    {"row_step", field<&RowsSchedule::row_step>},
    {"unroll", field<&RowsSchedule::unroll>},
    {"fixed_point", field<&RowsSchedule::fixed_point>},

    {"winograd_tile", field<&WinogradSchedule::winograd_tile>},
    {"fixed_point", field<&GemmBlocking::fixed_point>},
    {"tile_rows", field<&GemmBlocking::tile_rows>},
    {"tile_vectors", field<&GemmBlocking::tile_vectors>},
    {"row_block", field<&GemmBlocking::row_block>},
    {"panel_block", field<&GemmBlocking::panel_block>},
    {"depth_block", field<&GemmBlocking::depth_block>},
    {"depth_parts", field<&DirectSchedule::depth_parts>},
    {"depth_parts", field<&StreamedSchedule::depth_parts>},
    {"unroll", field<&GemmBlocking::unroll>},
    {"panels_first", field<&GemmBlocking::panels_first>},
    {"shared_transform", field<&WinogradSchedule::shared_transform>},
    {"prefetch_weights", field<&GemmBlocking::prefetch_weights>},
    {"prefetch_results", field<&DirectSchedule::prefetch_results>},
    {"prefetch_results", field<&StreamedSchedule::prefetch_results>},

    {"block_threads", field<&GpuLoopsSchedule::block_threads>},
    {"grain", field<&GpuLoopsSchedule::grain>},
    {"block_threads", field<&GpuRowsSchedule::block_threads>},
    {"row_block", field<&GpuRowsSchedule::row_block>},
    {"tensor_cores", field<&GpuTile::tensor_cores>},
    {"thread_rows", field<&GpuTile::thread_rows>},
    {"thread_vectors", field<&GpuTile::thread_vectors>},
    {"threads_down", field<&GpuTile::threads_down>},
    {"threads_across", field<&GpuTile::threads_across>},
    {"threads_deep", field<&GpuTile::threads_deep>},
    {"depth_block", field<&GpuTile::depth_block>},
    {"buffers", field<&GpuTile::buffers>},
    {"depth_parts", field<&GpuDirectSchedule::depth_parts>},

    {"threads", field<&Parallelism::threads>},
});

constexpr auto graph_fields = std::to_array<NamedField>({
    {"reads", field<&LayoutPair::reads>},
    {"writes", field<&LayoutPair::writes>},
    {"producers", field<&TileFusion::producers>},
    {"band_axis", field<&TileFusion::band_axis>},
    {"band", field<&TileFusion::band>},
    {"slab", field<&TileFusion::slab>},
});

constexpr std::array<std::span<const NamedField>, 2> all_fields{algorithm_fields, graph_fields};

bool is_layout(std::string_view name) { return name == "reads" || name == "writes"; }

int* field_named(Schedule& schedule, std::string_view name) {
  for (const auto fields : all_fields) {
    for (const NamedField& each : fields) {
      if (int* found = each.name == name ? each.field(schedule) : nullptr) return found;
    }
  }
  return nullptr;
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::optional<int> number_in(std::string_view digits) {
  int number = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), number);
  return problem == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string layout_name(int layout) {
  constexpr std::array unblocked{"usual", "NCHW", "NHWC"};
  return layout <= channels_last ? unblocked.at(layout) : "NCHW" + std::to_string(layout) + "c";
}

std::optional<int> layout_named(std::string_view name) {
  for (int layout = channels_first; layout <= largest_channel_block; layout *= 2) {
    if (name == layout_name(layout)) return layout;
  }
  return std::nullopt;
}

int value_of(Field field, Schedule schedule) {
  const int* value = field(schedule);
  return value != nullptr ? *value : 0;
}

Schedule in_layouts(Schedule schedule, const LayoutPair& layouts) {
  schedule.layouts = layouts;
  return schedule;
}

std::string_view algorithm_name(const Schedule& schedule) {
  return algorithms.at(schedule.algorithm.index()).name;
}

std::string to_string(const Schedule& schedule) {
  std::string text(algorithm_name(schedule));
  for (const auto fields : all_fields) {
    for (const auto& [name, field] : fields) {
      const int value = value_of(field, schedule);
      if (value != 0)
        text +=
            " " + std::string(name) + "=" + (is_layout(name) ? layout_name(value) : std::to_string(value));
    }
  }
  return text;
}

std::optional<Schedule> parse_schedule(std::string_view text) {
  const auto* algorithm = std::ranges::find(algorithms, take_until(text, ' '), &NamedAlgorithm::name);
  if (algorithm == algorithms.end()) return std::nullopt;
  Schedule schedule{algorithm->blank};
  while (!text.empty()) {
    const std::string_view name = take_until(text, '=');
    int* own = field_named(schedule, name);
    const std::optional<int> value = (is_layout(name) ? layout_named : number_in)(take_until(text, ' '));
    if (own == nullptr || !value) return std::nullopt;
    *own = *value;
  }
  return schedule;
}

LayoutPair layouts_in(std::string_view text) {
  Schedule schedule;
  while (!text.empty()) {
    std::string_view value = take_until(text, ' ');
    const std::string_view name = take_until(value, '=');
    if (is_layout(name)) *field_named(schedule, name) = layout_named(value).value_or(usual_layout);
  }
  return schedule.layouts;
}

std::vector<int> factors_of(Schedule schedule) {
  std::vector<int> factors;
  for (const auto fields : all_fields) {
    for (const NamedField& each : fields) factors.push_back(value_of(each.field, schedule));
  }
  return factors;
}

Schedule with_factors_of(Schedule schedule, Schedule other) {
  for (const auto& [name, field] : algorithm_fields) {
    int* own = field(schedule);
    if (const int* value = own != nullptr ? field_named(other, name) : nullptr) *own = *value;
  }
  return schedule;
}

int distance(const Schedule& a, const Schedule& b) {
  const std::vector<int> x = factors_of(a);
  const std::vector<int> y = factors_of(b);
  int count = a.algorithm.index() != b.algorithm.index() ? 1 : 0;
  for (size_t i = 0; i < x.size(); ++i) count += x[i] != y[i] ? 1 : 0;
  return count;
}

}  // namespace strop
