// The libFuzzer target for `strop db import`. Any bytes must give an Error, or records that survive an export
// and whose schedules can be read or refused.

#include "base/error.h"
#include "kernel/schedule.h"
#include "tune/record.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  std::vector<Record> records;
  try {
    records = parse_json_lines({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  for (const Record& record : records) {
    const std::string line = to_json_line(record);
    require(to_json_line(parse_json_lines(line).at(0)) == line, "an export changed a record");
    if (const std::optional<Schedule> schedule = parse_schedule(record.schedule))
      require(parse_schedule(to_string(*schedule)) == schedule, "printing changed a schedule");
  }
  require(pruned(records, 1).size() <= records.size(), "pruning added a record");
  return 0;
}
