#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bus_errors.h"
#include "base/descriptor.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/fork.h"

namespace strop {

/// A whole file, mapped for reading. Others may change it at any time, so its user first `watch`es the ranges
/// that matter, and then reads them only within `while_unchanged`.
///
/// The file's times tell cheaply that nothing has happened to it. If something has, the digests of the
/// watched ranges tell whether it was more than a `touch`.
class MappedFile {
 public:
  /// A hash of the file's identity, size and times.
  using Stamp = uint64_t;

  /// Throws an Error that names the path and the cause.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() = default;

  std::string_view bytes() const { return {mapping_.get(), mapping_.get_deleter().size}; }

  /// Reads a range of `bytes`, for its digest.
  void watch(std::string_view range);
  void watch(std::string_view range, const Digest& digest);

  /// Gives back the memory of the pages that were read. They are read again when they are next needed.
  void release() const;

  Stamp stamp() const;

  /// Throws unless the watched ranges are as they were, and from then on always. They stay so for as long as
  /// `stamp` gives the result. A file that `keeps_changing` is replaced by a private copy.
  Stamp require_unchanged(bool keeps_changing = false) const;

 private:
  enum class State : uint8_t { mapped, copied, spoilt };

  struct Unmap {
    size_t size;
    void operator()(char* data) const;
  };
  using Mapping = std::unique_ptr<char, Unmap>;

  /// Nothing if the file can no longer be found.
  std::optional<struct stat> status() const;
  /// Each of these is false if a watched range differs.
  bool matches_in_place() const;
  bool replace_with_copy() const;

  std::string path_;
  Descriptor file_;  // closed if descriptors are scarce; then the path stands for the file
  struct stat first_status_{};
  Mapping mapping_{nullptr, Unmap{0}};
  std::optional<BusErrorTrap> trap_;
  mutable Renewed<std::mutex> mutex_;
  std::map<std::pair<size_t, size_t>, Digest> digests_;  // by offset and size
  mutable std::atomic<State> state_ = State::mapped;
  mutable std::atomic<Stamp> verified_ = 0;
};

using MappedFiles = std::vector<const MappedFile*>;

/// Calls `read`, so that what it made or threw follows from the files as they were loaded. If anything
/// happened to one meanwhile, `read` is called again, or this throws an Error that names the file.
template <class Read>
void while_unchanged(std::span<const MappedFile* const> files, Read read) {
  constexpr int attempts_in_place = 2;
  for (int attempt = 0;; ++attempt) {
    MappedFile::Stamp before = 0;
    for (const MappedFile* file : files) before += file->require_unchanged(attempt >= attempts_in_place);
    const auto was_undisturbed = [&] {
      MappedFile::Stamp after = 0;
      for (const MappedFile* file : files) after += file->stamp();
      return after == before;
    };
    try {
      read();
      if (was_undisturbed()) return;
    } catch (const Error&) {
      if (was_undisturbed()) throw;
    }
  }
}

template <class Read>
void while_unchanged(const MappedFile& file, Read read) {
  const MappedFile* only = &file;
  while_unchanged(std::span(&only, 1), read);
}

}  // namespace strop
