#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>

#include "base/error.h"
#include "base/fork.h"
#include "tune/record.h"

struct sqlite3;
struct sqlite3_stmt;

namespace strop {

/// `path` itself, or the database in it if it is a folder, or the one in the cache folder if it is empty.
std::string database_file(const std::string& path);

/// The file cannot be read or written. It is the user's to mend, and no reason to fall back to PyTorch.
struct DatabaseError : InputError {
  DatabaseError(const std::string& path, std::string_view cause)
      : InputError(fmt::format("tuning database {}: {}", path, cause)) {}
};

/// Records in SQLite. Several processes may share the file. Errors name it, and one that is not a tuning
/// database is never written to. Whatever is read comes in order of time.
class Database {
 public:
  enum class Access : uint8_t { read, write };

  /// For writing, it is created if it does not exist.
  Database(const std::string& path, Access access);

  /// All or none. Returns how many were not there yet.
  int64_t add(std::span<const Record> records);
  /// Adds it with the present time, or a later one if that is needed to make it its kernel's latest.
  void append(Record record);
  /// Replaces all records by what `change` makes of them, while other writers wait.
  void rewrite(const std::function<std::vector<Record>(const std::vector<Record>&)>& change);

  std::vector<Record> all();
  std::vector<Record> measurements(const std::string& kernel, int64_t range, const Machine& machine);
  /// For all ranges.
  std::vector<Record> decisions(const std::string& kernel, const Machine& machine);
  /// The latest for this kernel on any processor that is otherwise like `machine`.
  std::optional<Record> latest_decision_anywhere(const std::string& kernel, const Machine& machine);
  /// Of any kernels, without failures.
  std::vector<Record> latest_measurements(const Machine& machine, int64_t most);

 private:
  using Value = std::variant<std::string, int64_t, double>;
  using Values = std::vector<Value>;

  /// Runs one statement, and tries again while another process has the file locked.
  void execute(const std::string& sql, const Values& parameters = {},
               const std::function<void(sqlite3_stmt*)>& on_row = {});
  int attempt(const std::string& sql, const Values& parameters,
              const std::function<void(sqlite3_stmt*)>& on_row);
  int64_t number(const std::string& sql, const Values& parameters = {});
  void transaction(const std::function<void()>& body);
  void check_format();
  int64_t insert(std::span<const Record> records);
  std::vector<Record> select(const std::string& rest, const Machine& machine, Values parameters);
  std::vector<Record> select(const std::string& rest, const Values& parameters);

  std::string path_;
  Access access_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::optional<ForkDelay> fork_delay_;  // while the file is locked, which a child would believe for ever
};

}  // namespace strop
