#include "tune/database.h"

#include <sqlite3.h>

#include "base/error.h"
#include "base/files.h"

namespace strop {
namespace {

constexpr int application_id = 0x73747270;  // "strp"
constexpr int format_version = 1;

/// Raise it when a schedule comes to mean other code, so that earlier times no longer apply.
constexpr int generator_version = 1;

constexpr int busy_milliseconds = 10000;

constexpr const char* schema = R"(CREATE TABLE winners (
  kernel TEXT NOT NULL, processor TEXT NOT NULL, isa TEXT NOT NULL, threads INTEGER NOT NULL,
  generator INTEGER NOT NULL, schedule TEXT NOT NULL, seconds REAL NOT NULL, description TEXT NOT NULL,
  PRIMARY KEY (kernel, processor, isa, threads, generator)))";

}  // namespace

Database::Database(std::string path, Access access, Target target)
    : path_(std::move(path)),
      target_(std::move(target)),
      processor_(processor_name()),
      connection_(nullptr, sqlite3_close) {
  if (access == Access::write) create_parent_folders(path_);
  sqlite3* opened = nullptr;
  const int flags =
      access == Access::write ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
  const int status = sqlite3_open_v2(path_.c_str(), &opened, flags, nullptr);
  connection_.reset(opened);
  require(status == SQLITE_OK, "tuning database {}: {}", path_, sqlite3_errstr(status));
  sqlite3_busy_timeout(opened, busy_milliseconds);
  query(access == Access::write ? "BEGIN IMMEDIATE" : "BEGIN");
  check_format(access);
  query("COMMIT");
}

void Database::check_format(Access access) {
  if (query("SELECT count(*) FROM sqlite_master") == "0") {
    is_blank_ = access == Access::read;
    if (is_blank_) return;
    query(fmt::format("PRAGMA application_id = {}", application_id));
    query(fmt::format("PRAGMA user_version = {}", format_version));
    query(schema);
  }
  require(query("PRAGMA application_id") == std::to_string(application_id),
          "tuning database {}: this SQLite file is not strop's", path_);
  const std::string version = query("PRAGMA user_version").value_or("");
  require(version == std::to_string(format_version),
          "tuning database {}: its format is {}, and this strop reads {}: upgrade strop", path_, version,
          format_version);
}

std::optional<std::string> Database::query(const std::string& sql,
                                           const std::vector<std::string>& parameters) {
  sqlite3_stmt* prepared = nullptr;
  int status = sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
  for (int i = 0; i < length(parameters) && status == SQLITE_OK; ++i) {
    status = sqlite3_bind_text(prepared, i + 1, parameters[i].data(), length(parameters[i]), nullptr);
  }
  if (status == SQLITE_OK) status = sqlite3_step(prepared);
  if (status == SQLITE_DONE) return std::nullopt;
  require(status == SQLITE_ROW, "tuning database {}: {}", path_, sqlite3_errmsg(connection_.get()));
  const unsigned char* text = sqlite3_column_text(prepared, 0);
  return text != nullptr ? reinterpret_cast<const char*>(text) : "";
}

std::vector<std::string> Database::key_of(const Task& task) const {
  return {digest_of(task.description).hex(), processor_, target_.isa, std::to_string(target_.threads),
          std::to_string(generator_version)};
}

std::optional<Schedule> Database::find(const Task& task) {
  if (is_blank_) return std::nullopt;
  const std::optional<std::string> text = query(
      "SELECT schedule FROM winners WHERE kernel = ? AND processor = ? AND isa = ? AND threads = ? AND "
      "generator = ?",
      key_of(task));
  const std::optional<Schedule> schedule = text ? parse_schedule(*text) : std::nullopt;
  return schedule && is_offered(*schedule, task.ranked) ? schedule : std::nullopt;
}

void Database::store(const Task& task, double seconds) {
  std::vector<std::string> values = key_of(task);
  values.insert(values.end(), {to_string(task.schedule), fmt::format("{}", seconds), task.description});
  query("INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values);
}

}  // namespace strop
