#include "kernel/schedule.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace strop {
namespace {

constexpr std::array<std::string_view, 5> algorithm_names{"loops", "rows", "direct", "streamed", "winograd"};

struct Field {
  std::string_view name;
  int Schedule::* member;
  bool is_layout = false;
};

constexpr std::array<Field, 20> fields{{
    {"winograd_tile", &Schedule::winograd_tile},
    {"own_panels", &Schedule::own_panels},
    {"fixed_point", &Schedule::fixed_point},
    {"tile_rows", &Schedule::tile_rows},
    {"tile_vectors", &Schedule::tile_vectors},
    {"row_block", &Schedule::row_block},
    {"row_step", &Schedule::row_step},
    {"panel_block", &Schedule::panel_block},
    {"depth_block", &Schedule::depth_block},
    {"depth_parts", &Schedule::depth_parts},
    {"unroll", &Schedule::unroll},
    {"panels_first", &Schedule::panels_first},
    {"shared_transform", &Schedule::shared_transform},
    {"prefetch_weights", &Schedule::prefetch_weights},
    {"prefetch_results", &Schedule::prefetch_results},
    {"block_threads", &Schedule::block_threads},
    {"depth_groups", &Schedule::depth_groups},
    {"tensor_cores", &Schedule::tensor_cores},
    {"reads", &Schedule::reads, true},
    {"writes", &Schedule::writes, true},
}};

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

Schedule in_layouts(Schedule schedule, const LayoutPair& layouts) {
  schedule.reads = layouts.reads;
  schedule.writes = layouts.writes;
  return schedule;
}

std::vector<int> factors_of(const Schedule& schedule) {
  std::vector<int> factors;
  for (const Field& field : fields) factors.push_back(schedule.*field.member);
  return factors;
}

std::string to_string(const Schedule& schedule) {
  std::string text(algorithm_names.at(static_cast<size_t>(schedule.algorithm)));
  for (const auto& [name, member, is_layout] : fields) {
    const int value = schedule.*member;
    if (value != 0)
      text += " " + std::string(name) + "=" + (is_layout ? layout_name(value) : std::to_string(value));
  }
  return text;
}

int distance(const Schedule& a, const Schedule& b) {
  const auto differs = [&](const Field& field) { return a.*field.member != b.*field.member; };
  return static_cast<int>(std::ranges::count_if(fields, differs)) + (a.algorithm != b.algorithm ? 1 : 0);
}

std::optional<Schedule> parse_schedule(std::string_view text) {
  const auto* algorithm = std::ranges::find(algorithm_names, take_until(text, ' '));
  if (algorithm == algorithm_names.end()) return std::nullopt;
  Schedule schedule{.algorithm = static_cast<Algorithm>(algorithm - algorithm_names.begin())};
  while (!text.empty()) {
    const auto* field = std::ranges::find(fields, take_until(text, '='), &Field::name);
    if (field == fields.end()) return std::nullopt;
    const std::optional<int> value = (field->is_layout ? layout_named : number_in)(take_until(text, ' '));
    if (!value) return std::nullopt;
    schedule.*field->member = *value;
  }
  return schedule;
}

}  // namespace strop
