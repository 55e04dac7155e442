#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/target.h"

namespace strop {

enum class Outcome : uint8_t {
  timed,
  compile_failed,
  run_failed,
  wrong_answer,
  timed_out,
  chosen,  ///< no measurement, but a decision: compilation uses a kernel's latest one
};

std::string_view name_of(Outcome outcome);
std::optional<Outcome> outcome_named(std::string_view name);

/// Raise it when a schedule comes to mean other code, or a feature something else.
constexpr int generator_version = 5;

/// Where a time holds.
struct Machine {
  std::string processor;
  std::string isa;
  int64_t threads = 1;
  int64_t generator = generator_version;

  auto operator<=>(const Machine&) const = default;
};

inline Machine machine_of(const Target& target) { return {target.processor, target.isa, target.threads}; }

/// One row of the database, and one line of its exchange format.
struct Record {
  std::string kernel;  ///< the key of a task or a conversion, or of a model for its layouts
  int64_t range = 0;   ///< of the dynamic sizes
  Machine machine{};
  std::string task{};  ///< for people
  std::string schedule{};
  Outcome outcome = Outcome::timed;
  double seconds = 0;
  std::string message{};
  std::vector<float> features{};  ///< for the learned model
  int64_t time = 0;               ///< in microseconds since 1970
};

std::string to_json_line(const Record& record);

/// Throws an Error that gives the number of the first bad line.
std::vector<Record> parse_json_lines(std::string_view text);

/// If `line` is from one of TVM's logs, why strop cannot use it.
std::optional<std::string> refusal_of_tvm_log(std::string_view line);

/// Without superseded decisions, and with only the `keep` fastest schedules of each kernel in each pair of
/// layouts. The measurement of a chosen schedule always stays. `records` are in order of time.
std::vector<Record> pruned(const std::vector<Record>& records, int keep);

}  // namespace strop
