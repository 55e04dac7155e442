#include "kernel/schedule.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace strop {
namespace {

constexpr std::array<std::string_view, 4> algorithm_names{"loops", "rows", "direct", "winograd"};

struct Field {
  std::string_view name;
  int Schedule::* member;
};

constexpr std::array<Field, 12> fields{{
    {"winograd_tile", &Schedule::winograd_tile},
    {"tile_rows", &Schedule::tile_rows},
    {"tile_vectors", &Schedule::tile_vectors},
    {"row_block", &Schedule::row_block},
    {"row_step", &Schedule::row_step},
    {"panel_block", &Schedule::panel_block},
    {"depth_block", &Schedule::depth_block},
    {"unroll", &Schedule::unroll},
    {"panels_first", &Schedule::panels_first},
    {"shared_transform", &Schedule::shared_transform},
    {"prefetch_weights", &Schedule::prefetch_weights},
    {"prefetch_results", &Schedule::prefetch_results},
}};

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  std::string text(algorithm_names.at(static_cast<size_t>(schedule.algorithm)));
  for (const auto& [name, member] : fields) {
    if (schedule.*member != 0) text += " " + std::string(name) + "=" + std::to_string(schedule.*member);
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
    const std::string_view digits = take_until(text, ' ');
    const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), schedule.*field->member);
    if (problem != std::errc() || end != digits.end()) return std::nullopt;
  }
  return schedule;
}

}  // namespace strop
