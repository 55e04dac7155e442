#pragma once

#include <sys/stat.h>

#include <atomic>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace strop {

/// A whole file, mapped for reading. Throws an Error that names the path and the cause.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

  /// Gives back the memory of the pages that were read. They are read again when they are next needed.
  void release() const;

  /// Throws if the file was written to since it was mapped. One that was replaced or deleted is still whole.
  void require_unchanged() const;
  /// The same, but a file of the same size and a later time passes if `is_as_before` says so.
  void require_unchanged(const std::function<bool()>& is_as_before) const;

 private:
  std::string path_;
  struct stat status_{};
  mutable std::atomic<int64_t> checked_time_ = 0;  // of the last change, in nanoseconds
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// Creates the folders above `path`.
void create_parent_folders(const std::string& path);

/// Writes through a temporary name, so that no reader sees half a file.
void write_atomically(const std::string& path, std::string_view bytes);
/// The same for a user's file, in parts. It is on the disk before it takes an older one's place and
/// permissions.
void write_durably(const std::string& path, std::span<const std::string_view> parts);

/// The path of a file that lies beside strop's own code, or else where `cmake --install` puts its helpers.
std::string installed_file(std::string_view name);

/// Empty if the variable is not set.
std::string environment(const char* name);

/// Whether an environment variable is neither empty nor 0.
bool is_set(const char* variable);

/// STROP_CACHE_DIR, or "strop" in the XDG cache folder.
std::string cache_folder();

}  // namespace strop
