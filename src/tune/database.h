#pragma once

#include <memory>

#include "tune/task.h"

struct sqlite3;

namespace strop {

/// The best schedule found for each kernel, processor and thread count, in SQLite. Several processes may
/// share the file. Errors name the file, and one that is not a tuning database is never written to.
class Database {
 public:
  enum class Access : uint8_t { read, write };

  /// For writing, it is created if it does not exist.
  Database(std::string path, Access access, Target target);

  /// Nothing if there is no record, or if the record's schedule is not one of the task's.
  std::optional<Schedule> find(const Task& task);
  void store(const Task& task, double seconds);

 private:
  /// Runs one statement, and returns the first column of its first row.
  std::optional<std::string> query(const std::string& sql, const std::vector<std::string>& parameters = {});
  void check_format(Access access);
  std::vector<std::string> key_of(const Task& task) const;

  std::string path_;
  Target target_;
  std::string processor_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  bool is_blank_ = false;
};

}  // namespace strop
