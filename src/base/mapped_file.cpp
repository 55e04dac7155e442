#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

namespace strop {
namespace {

using Stamp = MappedFile::Stamp;

// The stamps that stand for no status.
constexpr Stamp unknown_stamp = 0;
constexpr Stamp copied_stamp = 1;

/// A long range is hashed in pieces, whose memory is given back in between.
constexpr size_t piece_bytes = 8 << 20;

int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

Stamp stamp_of(const struct stat& status) {
  const auto inode = static_cast<int64_t>(status.st_ino);
  return digest_of({inode, status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)}).low;
}

/// A file's times come from a clock that ticks every few milliseconds, so a second change within the tick of
/// the first would leave them as they are.
void wait_for_next_tick(const struct stat& status) {
  constexpr int64_t longest_tick = 20'000'000;  // beyond it, the time is from another machine's clock
  for (timespec now{}; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;) {
    const int64_t ahead = nanoseconds(status.st_ctim) - nanoseconds(now);
    if (ahead < 0 || ahead > longest_tick) return;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

/// A write sets these two times before it changes any byte, so it may still be under way. `touch` sets the
/// third as well, and `chmod` or `mv` only the second.
bool was_last_written(const struct stat& status) {
  const int64_t modified = nanoseconds(status.st_mtim);
  return modified == nanoseconds(status.st_ctim) && modified != nanoseconds(status.st_atim);
}

/// A store through somebody's writable mapping sets the file's times only if its page is clean. Cleaning can
/// be slow, so it is left to files that are open for writing, for which a lease is refused.
void expose_later_stores(int file) {
  fcntl(file, F_SETSIG, SIGURG);  // if the lease is broken at once; unlike SIGIO, it ends no process
  if (fcntl(file, F_SETLEASE, F_RDLCK) == 0) {
    fcntl(file, F_SETLEASE, F_UNLCK);
  } else if (errno == EAGAIN) {
    fdatasync(file);
  }
}

/// A model can have a file for each tensor, and most descriptors should be left to the program.
bool is_scarce(int descriptor) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(descriptor) >= limit.rlim_cur / 4;
}

/// Of a file's mapping. It is advice: if it is refused, the pages just stay.
void release_pages(std::string_view range) {
  const size_t before = reinterpret_cast<uintptr_t>(range.data()) % getpagesize();
  if (!range.empty()) madvise(const_cast<char*>(range.data()) - before, before + range.size(), MADV_DONTNEED);
}

}  // namespace

void MappedFile::Unmap::operator()(char* data) const { munmap(data, size); }

MappedFile::MappedFile(const std::string& path)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (file_.number < 0 || fstat(file_.number, &first_status_) != 0)
    fail("{}: cannot read it: {}", path, system_error_text());
  require(S_ISREG(first_status_.st_mode), "{}: this is {}, not a file", path,
          S_ISDIR(first_status_.st_mode) ? "a folder" : "a device or pipe");
  path_ = std::filesystem::absolute(path);
  verified_ = stamp_of(first_status_);
  wait_for_next_tick(first_status_);
  expose_later_stores(file_.number);
  if (const size_t size = first_status_.st_size; size > 0) {
    void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_.number, 0);
    if (data == MAP_FAILED) fail("{}: cannot map it: {}", path, system_error_text());
    mapping_ = Mapping(static_cast<char*>(data), Unmap{size});
    trap_.emplace(data, size);
  }
  if (is_scarce(file_.number)) file_.reset(-1);
}

void MappedFile::watch(std::string_view range) {
  const std::lock_guard lock(mutex_.get());
  for (size_t done = 0; done < range.size(); done += piece_bytes) {
    const std::string_view piece = range.substr(done, piece_bytes);
    const auto [entry, is_new] = digests_.try_emplace({piece.data() - mapping_.get(), piece.size()});
    if (!is_new) continue;
    entry->second = digest_of(piece);
    if (state_ == State::mapped) release_pages(piece);
  }
}

void MappedFile::watch(std::string_view range, const Digest& digest) {
  const std::lock_guard lock(mutex_.get());
  digests_.try_emplace({range.data() - mapping_.get(), range.size()}, digest);
}

void MappedFile::release() const {
  const std::lock_guard lock(mutex_.get());
  if (state_ == State::mapped) release_pages(bytes());
}

std::optional<struct stat> MappedFile::status() const {
  struct stat now{};
  const int outcome = file_.number >= 0 ? fstat(file_.number, &now) : stat(path_.c_str(), &now);
  if (outcome != 0 || now.st_ino != first_status_.st_ino || now.st_dev != first_status_.st_dev)
    return std::nullopt;
  return now;
}

Stamp MappedFile::stamp() const {
  if (state_ == State::spoilt || (trap_ && trap_->has_faulted())) return unknown_stamp;
  if (state_ == State::copied) return copied_stamp;
  const std::optional<struct stat> now = status();
  return now ? stamp_of(*now) : unknown_stamp;
}

bool MappedFile::matches_in_place() const {
  return std::ranges::all_of(digests_, [&](const auto& entry) {
    const std::string_view range = bytes().substr(entry.first.first, entry.first.second);
    const bool matches = digest_of(range) == entry.second;
    release_pages(range);
    return matches;
  });
}

bool MappedFile::replace_with_copy() const {
  const size_t whole = bytes().size();
  if (whole == 0) return true;
  void* data = mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require<OutOfMemory>(data != MAP_FAILED, "out of memory: cannot copy {}", path_);
  Mapping copy(static_cast<char*>(data), Unmap{whole});
  for (const auto& [place, digest] : digests_) {
    const std::string_view range = bytes().substr(place.first, place.second);
    std::memcpy(copy.get() + place.first, range.data(), range.size());
    release_pages(range);
  }
  // Only now, since ranges may overlap.
  for (const auto& [place, digest] : digests_) {
    if (digest_of({copy.get() + place.first, place.second}) != digest) return false;
  }
  const ForkDelay delay;
  const bool is_moved =
      mremap(data, whole, whole, MREMAP_MAYMOVE | MREMAP_FIXED, mapping_.get()) != MAP_FAILED;
  require<OutOfMemory>(is_moved, "out of memory: cannot copy {}", path_);
  std::ignore = copy.release();
  state_ = State::copied;
  return true;
}

Stamp MappedFile::require_unchanged(bool keeps_changing) const {
  const auto is_trusted = [&](Stamp seen) { return seen == verified_ || seen == copied_stamp; };
  if (const Stamp seen = stamp(); is_trusted(seen)) return seen;
  const std::lock_guard lock(mutex_.get());
  if (const Stamp seen = stamp(); is_trusted(seen)) return seen;  // another thread has checked it
  const std::optional<struct stat> now = status();
  const auto is_readable = [&] { return state_ != State::spoilt && !(trap_ && trap_->has_faulted()); };
  if (now) wait_for_next_tick(*now);
  if (is_readable() && (!now || now->st_size == first_status_.st_size) && matches_in_place()) {
    // A file of which nothing is watched yet is still being loaded, and a copy would be empty.
    if (now && (digests_.empty() || !(keeps_changing || was_last_written(*now))) && is_readable())
      return verified_ = stamp_of(*now);
    if (!digests_.empty() && replace_with_copy() && is_readable()) return copied_stamp;
  }
  state_ = State::spoilt;
  fail("{} was written to after it was loaded, and this call needs it: load it again", path_);
}

}  // namespace strop
