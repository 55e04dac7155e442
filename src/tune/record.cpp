#include "tune/record.h"

#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "kernel/schedule.h"

namespace strop {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;
constexpr std::array<std::string_view, 6> outcome_names{"timed",        "compile",  "run",
                                                        "wrong answer", "time-out", "chosen"};

const Json& field(const Json& line, const char* name, bool (*is_valid)(const Json&),
                  std::string_view expected) {
  const auto found = line.find(name);
  require(found != line.end(), "it has no \"{}\"", name);
  require(is_valid(*found), "\"{}\" must be {}", name, expected);
  return *found;
}

Record record_in(const Json& line) {
  const auto text = [&](const char* name) -> std::string {
    return field(line, name, [](const Json& value) { return value.is_string(); }, "text");
  };
  const auto count = [&](const char* name) -> int64_t {
    const auto is_count = [](const Json& value) {
      return value.is_number_unsigned() && value.get<int64_t>() >= 0;
    };
    return field(line, name, is_count, "a whole number");
  };
  const auto is_time = [](const Json& value) { return value.is_number() && value.get<double>() >= 0; };
  const auto is_row = [](const Json& value) {
    return value.is_array() && std::all_of(value.begin(), value.end(), [](const Json& item) {
             return item.is_number() && std::isfinite(item.get<float>());
           });
  };
  require(line.is_object() && line.contains("strop"), "it is not one of strop's records");
  require(count("strop") == format_version, "its format is {}, and this strop reads {}: upgrade strop",
          count("strop"), format_version);
  const std::optional<Outcome> outcome = outcome_named(text("outcome"));
  if (!outcome) fail("\"outcome\" must be one of {}", joined(outcome_names));
  Record record{text("kernel"),
                count("range"),
                {text("processor"), text("isa"), count("threads"), count("generator")},
                text("task"),
                text("schedule"),
                *outcome,
                field(line, "seconds", is_time, "a number that is not negative"),
                text("message"),
                field(line, "features", is_row, "a list of numbers").get<std::vector<float>>(),
                count("time")};
  require(record.outcome != Outcome::timed || record.seconds > 0,
          "a timed record must have more than 0 seconds");
  return record;
}

Json parsed(std::string_view line) {
  static constexpr int deepest = 32;
  try {
    return Json::parse(line, [](int depth, Json::parse_event_t, Json&) {
      require(depth <= deepest, "it is nested more than {} deep", deepest);
      return true;
    });
  } catch (const Json::parse_error& error) {
    fail("it is not JSON from column {} on{}", error.byte,
         error.byte > line.size() ? ": it may be cut off" : "");
  } catch (const Json::out_of_range&) {
    fail("it has a number that is too large");
  }
}

}  // namespace

std::string_view name_of(Outcome outcome) { return outcome_names.at(static_cast<size_t>(outcome)); }

std::optional<Outcome> outcome_named(std::string_view name) {
  const auto* found = std::ranges::find(outcome_names, name);
  return found == outcome_names.end() ? std::nullopt
                                      : std::optional(static_cast<Outcome>(found - outcome_names.begin()));
}

std::string to_json_line(const Record& record) {
  const auto& [processor, isa, threads, generator] = record.machine;
  Json features = Json::array();
  for (const float feature : record.features) features.push_back(Json::parse(fmt::format("{}", feature)));
  const Json line{{"strop", format_version},
                  {"kernel", record.kernel},
                  {"range", record.range},
                  {"processor", processor},
                  {"isa", isa},
                  {"threads", threads},
                  {"generator", generator},
                  {"task", record.task},
                  {"schedule", record.schedule},
                  {"outcome", name_of(record.outcome)},
                  {"seconds", record.seconds},
                  {"message", record.message},
                  {"time", record.time},
                  {"features", features}};
  return line.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::optional<std::string> refusal_of_tvm_log(std::string_view line) {
  std::string start(line.substr(0, 64));
  std::erase_if(start, [](char letter) { return letter == ' ' || (letter >= '0' && letter <= '9'); });
  // AutoTVM, the auto-scheduler, and MetaSchedule's records and workloads.
  constexpr std::array beginnings{R"({"input":[)", R"({"i":[)", "[,[[", R"(["",")"};
  if (std::ranges::none_of(beginnings, [&](const char* beginning) { return start.starts_with(beginning); }))
    return std::nullopt;
  return "this is a TVM tuning log. Its records are settings of TVM's own code generator, which mean "
         "nothing to strop's: run `strop tune MODEL`";
}

std::vector<Record> parse_json_lines(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::vector<Record> records;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    // Files that were joined have several.
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    within(fmt::format("line {}", number), [&] {
      if (const std::optional<std::string> refusal = refusal_of_tvm_log(line)) throw Error(*refusal);
      records.push_back(record_in(parsed(line)));
    });
  }
  return records;
}

std::vector<Record> pruned(const std::vector<Record>& records, int keep) {
  using Key = std::tuple<std::string, int64_t, Machine>;
  std::map<Key, std::string> chosen;
  std::set<std::pair<Key, std::string>> seen;
  std::vector<Record> kept;
  std::vector<Record> measured;  // the latest of each schedule, which is the one that counts
  for (const Record& record : records | std::views::reverse) {
    const Key key{record.kernel, record.range, record.machine};
    if (record.outcome == Outcome::chosen && chosen.emplace(key, record.schedule).second)
      kept.push_back(record);
    if (record.outcome != Outcome::chosen && seen.emplace(key, record.schedule).second)
      measured.push_back(record);
  }
  std::erase_if(measured, [](const Record& record) { return record.outcome != Outcome::timed; });
  std::ranges::stable_sort(measured, {}, &Record::seconds);
  std::map<std::pair<Key, LayoutPair>, int> faster;
  for (const Record& record : measured) {
    const Key key{record.kernel, record.range, record.machine};
    const LayoutPair layouts = layouts_in(record.schedule);
    if (faster[{key, layouts}]++ < keep || chosen[key] == record.schedule) kept.push_back(record);
  }
  std::ranges::stable_sort(kept, {}, &Record::time);
  return kept;
}

}  // namespace strop
