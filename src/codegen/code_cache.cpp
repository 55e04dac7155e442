#include "codegen/code_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/atomic_write.h"
#include "base/error.h"
#include "base/files.h"
#include "base/numbers.h"
#include "codegen/gpu_object.h"
#include "codegen/machine_code.h"
#include "device/gpu_code.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

/// Room for some hundred models.
constexpr int64_t usual_megabytes = 128;
constexpr int64_t disk_block_bytes = 4096;

/// No kernel comes near it, so a larger file is not worth reading.
constexpr uintmax_t largest_entry_bytes = 64 << 20;

int64_t most_bytes() {
  const std::string text = environment("STROP_CACHE_MB");
  uint32_t megabytes = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (problem == std::errc() && *end == '\0') return int64_t{megabytes} << 20;
  if (!text.empty())
    warn(fmt::format("STROP_CACHE_MB is '{}', not a whole number from 0 to 4294967295: using {}", text,
                     usual_megabytes));
  return usual_megabytes << 20;
}

/// Whether the file is an entry.
bool is_own(const std::string& name) {
  constexpr size_t digits = 32;
  return name.find_first_not_of("0123456789abcdef") == digits && name.substr(digits).starts_with(".code");
}

/// Removes the entries that were used longest ago. Other processes add and remove entries meanwhile, so one
/// that has gone is no fault.
void trim(const std::string& folder, int64_t limit) {
  std::vector<std::tuple<time_t, int64_t, int64_t, std::string>> entries;
  int64_t total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    struct stat status{};
    if (!is_own(path.filename()) || lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const int64_t bytes = round_up(status.st_size, disk_block_bytes);
    entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, bytes, path);
    total += bytes;
  }
  if (total <= limit) return;
  std::ranges::sort(entries);
  for (const auto& [seconds, nanoseconds, bytes, path] : entries) {
    fs::remove(path);
    total -= bytes;
    if (total <= limit) return;
  }
}

/// The format's version, and a checksum of the key and the code.
std::string header_for(const Digest& key, std::string_view object) {
  return "strop code 1 " + key.then(digest_of(object)).hex() + "\n";
}

Digest key_of(const std::string& text) {
  return digest_of(is_gpu_code(text) ? gpu_compiler_of(text) : std::string(backend_version))
      .then(digest_of(text));
}

}  // namespace

std::string CodeCache::object_of(const std::string& text) {
  if (std::optional<std::string> found = find(text)) return *std::move(found);
  std::string object = is_gpu_code(text) ? gpu_object(text) : object_code(text);
  add(text, object);
  return object;
}

void CodeCache::add(const std::string& text, std::string object) {
  const std::lock_guard lock(mutex_);
  new_objects_[key_of(text)] = std::move(object);
}

size_t CodeCache::new_objects() {
  const std::lock_guard lock(mutex_);
  return new_objects_.size();
}

void CodeCache::forget_new_objects() {
  const std::lock_guard lock(mutex_);
  new_objects_.clear();
}

std::optional<std::string> CodeCache::find(const std::string& text) {
  const Digest key = key_of(text);
  if (const std::lock_guard lock(mutex_); new_objects_.contains(key)) return new_objects_[key];
  const std::string path = path_of(key);
  // The size of whatever is missing or no plain file is the largest number.
  if (std::error_code problem; fs::file_size(path, problem) > largest_entry_bytes) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  std::string object = entry.substr(entry.find('\n') + 1);
  if (!entry.starts_with(header_for(key, object))) return std::nullopt;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // notes the use for `trim`, unless the folder is read-only
  return object;
}

void CodeCache::save_new_objects() {
  const std::lock_guard lock(mutex_);
  if (new_objects_.empty()) return;
  try {
    for (const auto& [key, object] : new_objects_)
      write_atomically(path_of(key), header_for(key, object) + object);
  } catch (const Error& error) {
    warn(fmt::format("the generated code is not cached, so the next start compiles again: {}", error.what()));
    return;
  }
  try {
    remove_abandoned_files(folder_);
    trim(folder_, most_bytes());
  } catch (const fs::filesystem_error& error) {
    warn(fmt::format("{}: cannot remove old code: {}", error.path1().string(), error.code().message()));
  }
}

}  // namespace strop
