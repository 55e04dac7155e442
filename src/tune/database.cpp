#include "tune/database.h"

#include <sqlite3.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/clock.h"
#include "base/files.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "base/text.h"

namespace strop {
namespace {

constexpr int application_id = 0x73747270;  // "strp"
constexpr int format_version = 2;
constexpr int busy_milliseconds = 100;  // of one attempt
constexpr double most_busy_seconds = 30;

constexpr const char* columns = R"(records (
  kernel TEXT NOT NULL, size_range INTEGER NOT NULL, processor TEXT NOT NULL, isa TEXT NOT NULL,
  threads INTEGER NOT NULL, generator INTEGER NOT NULL, task TEXT NOT NULL, schedule TEXT NOT NULL,
  outcome TEXT NOT NULL, seconds REAL NOT NULL, message TEXT NOT NULL, features TEXT NOT NULL,
  time INTEGER NOT NULL,
  UNIQUE (kernel, outcome, processor, isa, threads, generator, size_range, time, schedule)))";

/// Format 1 had only a table of winners.
constexpr const char* copy_winners = R"(INSERT INTO records
  SELECT kernel, 0, processor, isa, threads, generator, description, schedule, 'chosen', seconds, '', '', 0 FROM winners)";

std::string text_at(sqlite3_stmt* row, int column) {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(row, column));
  return text != nullptr ? std::string(text, sqlite3_column_bytes(row, column)) : "";
}

/// The row has all of `columns`, in their order.
Record record_at(sqlite3_stmt* row, const std::string& path) {
  const auto number = [&](int column) -> int64_t { return sqlite3_column_int64(row, column); };
  const std::optional<Outcome> outcome = outcome_named(text_at(row, 8));
  if (!outcome) throw DatabaseError(path, "a record has the unknown outcome " + in_quotes(text_at(row, 8)));
  std::istringstream features(text_at(row, 11));
  return {text_at(row, 0),
          number(1),
          {text_at(row, 2), text_at(row, 3), number(4), number(5)},
          text_at(row, 6),
          text_at(row, 7),
          *outcome,
          sqlite3_column_double(row, 9),
          text_at(row, 10),
          {std::istream_iterator<float>(features), {}},
          number(12)};
}

/// SQLite has locks of its own, so no fork may fall within any of its calls.
int close_connection(sqlite3* connection) {
  const ForkDelay delay;
  return sqlite3_close(connection);
}

/// For the files that people most often take for a database. It must not read a real one, since closing a
/// file drops the locks that this process's other connections hold on it.
void refuse_text(const std::string& path) {
  std::string start(64, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (const std::optional<std::string> refusal = refusal_of_tvm_log(start))
    throw DatabaseError(path, *refusal);
  if (start.starts_with(R"({"strop":)"))
    throw DatabaseError(path, "these are exported records: read them with `strop db import`");
}

}  // namespace

std::string database_file(const std::string& path) {
  std::error_code not_a_folder;
  if (!path.empty() && !path.ends_with('/') && !std::filesystem::is_directory(path, not_a_folder))
    return path;
  return (std::filesystem::path(path.empty() ? cache_folder() : path) / "tuning.db").string();
}

Database::Database(const std::string& path, Access access)
    : path_(database_file(path)), access_(access), connection_(nullptr, close_connection) {
  if (std::error_code missing; std::filesystem::is_other(path_, missing))
    throw DatabaseError(path_, "this is a device or pipe, not a file");
  try {
    if (access == Access::write) create_parent_folders(path_);
  } catch (const Error& error) {
    throw DatabaseError(path_, error.what());
  }
  sqlite3* opened = nullptr;
  // Even a reader may have to roll back what a killed writer left. A write-protected file opens for reading.
  const int flags = SQLITE_OPEN_READWRITE | (access == Access::write ? SQLITE_OPEN_CREATE : 0);
  const int status = [&] {
    const ForkDelay delay;
    return sqlite3_open_v2(std::filesystem::absolute(path_).c_str(), &opened, flags, nullptr);
  }();
  connection_.reset(opened);
  if (status != SQLITE_OK) throw DatabaseError(path_, sqlite3_errstr(status));
  sqlite3_busy_timeout(opened, busy_milliseconds);
  execute("PRAGMA synchronous = NORMAL");
  transaction([&] { check_format(); });
}

/// A reader leaves an empty or older file as it is, and has a table of its own in its place.
void Database::check_format() {
  const bool is_blank = number("SELECT count(*) FROM sqlite_master") == 0;
  if (!is_blank && number("PRAGMA application_id") != application_id)
    throw DatabaseError(path_, "this SQLite file is not strop's");
  const int64_t version = is_blank ? 0 : number("PRAGMA user_version");
  if (version > format_version) {
    throw DatabaseError(path_, fmt::format("its format is {}, and this strop reads {}: upgrade strop",
                                           version, format_version));
  }
  if (version == format_version) return;
  execute(fmt::format("CREATE {} TABLE {}", access_ == Access::read ? "TEMP" : "", columns));
  if (!is_blank) execute(copy_winners);
  if (access_ == Access::read) return;
  execute("DROP TABLE IF EXISTS winners");
  execute(fmt::format("PRAGMA application_id = {}", application_id));
  execute(fmt::format("PRAGMA user_version = {}", format_version));
}

void Database::execute(const std::string& sql, const Values& parameters,
                       const std::function<void(sqlite3_stmt*)>& on_row) {
  // A fork waits for each attempt, and for the end of a transaction that one leaves open.
  const auto guarded_attempt = [&] {
    if (!fork_delay_) fork_delay_.emplace();
    const std::unique_ptr<Database, void (*)(Database*)> afterwards(this, [](Database* self) {
      if (sqlite3_txn_state(self->connection_.get(), nullptr) == SQLITE_TXN_NONE) self->fork_delay_.reset();
    });
    return attempt(sql, parameters, on_row);
  };
  const Stopwatch watch;
  int status = guarded_attempt();
  while (status == SQLITE_BUSY && watch.elapsed() < most_busy_seconds) {
    if (!fork_delay_) poll_interrupt();
    status = guarded_attempt();
  }
  if (status == SQLITE_NOTADB) refuse_text(path_);
  if (status != SQLITE_DONE) throw DatabaseError(path_, sqlite3_errmsg(connection_.get()));
}

int Database::attempt(const std::string& sql, const Values& parameters,
                      const std::function<void(sqlite3_stmt*)>& on_row) {
  sqlite3_stmt* prepared = nullptr;
  int status = sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
  for (int i = 0; i < length(parameters) && status == SQLITE_OK; ++i) {
    if (const auto* text = std::get_if<std::string>(&parameters[i])) {
      status = sqlite3_bind_text(prepared, i + 1, text->data(), length(*text), nullptr);
    } else if (const auto* integer = std::get_if<int64_t>(&parameters[i])) {
      status = sqlite3_bind_int64(prepared, i + 1, *integer);
    } else {
      status = sqlite3_bind_double(prepared, i + 1, std::get<double>(parameters[i]));
    }
  }
  while (status == SQLITE_OK || status == SQLITE_ROW) {
    status = sqlite3_step(prepared);
    if (status == SQLITE_ROW && on_row) on_row(prepared);
  }
  return status;
}

int64_t Database::number(const std::string& sql, const Values& parameters) {
  int64_t value = 0;
  execute(sql, parameters, [&](sqlite3_stmt* row) { value = sqlite3_column_int64(row, 0); });
  return value;
}

void Database::transaction(const std::function<void()>& body) {
  execute(access_ == Access::write ? "BEGIN IMMEDIATE" : "BEGIN");
  try {
    body();
    execute("COMMIT");
  } catch (...) {
    if (sqlite3_get_autocommit(connection_.get()) == 0) execute("ROLLBACK");
    throw;
  }
}

int64_t Database::insert(std::span<const Record> records) {
  int64_t added = 0;
  for (const Record& record : records) {
    const auto& [processor, isa, threads, generator] = record.machine;
    const std::string features =
        join(record.features, [](float feature) { return fmt::format("{}", feature); }, " ");
    execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            {record.kernel, record.range, processor, isa, threads, generator, record.task, record.schedule,
             std::string(name_of(record.outcome)), record.seconds, record.message, features, record.time});
    added += sqlite3_changes(connection_.get());
  }
  return added;
}

int64_t Database::add(std::span<const Record> records) {
  int64_t added = 0;
  transaction([&] { added = insert(records); });
  return added;
}

void Database::append(Record record) {
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  transaction([&] {
    const int64_t latest = number("SELECT max(time) FROM records WHERE kernel = ?", {record.kernel});
    record.time = std::max(now, std::min(latest, INT64_MAX - 1) + 1);
    insert({&record, 1});
  });
}

void Database::rewrite(const std::function<std::vector<Record>(const std::vector<Record>&)>& change) {
  transaction([&] {
    const std::vector<Record> records = change(all());
    execute("DELETE FROM records");
    insert(records);
  });
  execute("VACUUM");
}

std::vector<Record> Database::select(const std::string& rest, const Values& parameters) {
  std::vector<Record> records;
  execute("SELECT * FROM records " + rest, parameters,
          [&](sqlite3_stmt* row) { records.push_back(record_at(row, path_)); });
  std::ranges::stable_sort(records, {}, &Record::time);
  return records;
}

std::vector<Record> Database::select(const std::string& rest, const Machine& machine, Values parameters) {
  parameters.insert(parameters.begin(), {machine.processor, machine.isa, machine.threads, machine.generator});
  return select("WHERE processor = ? AND isa = ? AND threads = ? AND generator = ? AND " + rest, parameters);
}

std::vector<Record> Database::all() { return select("", {}); }

std::vector<Record> Database::measurements(const std::string& kernel, int64_t range, const Machine& machine) {
  return select("kernel = ? AND size_range = ? AND outcome != 'chosen'", machine, {kernel, range});
}

std::vector<Record> Database::decisions(const std::string& kernel, const Machine& machine) {
  return select("kernel = ? AND outcome = 'chosen'", machine, {kernel});
}

std::optional<Record> Database::latest_decision_anywhere(const std::string& kernel, const Machine& machine) {
  const std::vector<Record> found = select(
      "WHERE kernel = ? AND outcome = 'chosen' AND isa = ? AND threads = ? AND generator = ? "
      "ORDER BY time DESC LIMIT 1",
      {kernel, machine.isa, machine.threads, machine.generator});
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

std::vector<Record> Database::latest_measurements(const Machine& machine, int64_t most) {
  return select("outcome = 'timed' ORDER BY rowid DESC LIMIT ?", machine, {most});
}

}  // namespace strop
