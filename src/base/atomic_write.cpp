#include "base/atomic_write.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <random>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/files.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_prefix = ".strop-partial-";

/// Throws with the cause that is in `errno`.
void check(bool succeeded) {
  if (!succeeded) fail("cannot write it: {}", system_error_text());
}

void write_all(int file, std::span<const std::string_view> parts) {
  for (std::string_view bytes : parts) {
    while (!bytes.empty()) {
      const ssize_t count = write(file, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      check(count > 0);
      bytes.remove_prefix(count);
    }
  }
}

/// The descriptor of this process that the path leads to, as /dev/stdout does to 1.
std::optional<int> descriptor_named(const std::string& path) {
  for (const fs::path step : link_chain(path)) {
    if (std::error_code absent; !fs::equivalent(step.parent_path(), "/proc/self/fd", absent)) continue;
    const std::string name = step.filename();
    int number = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc()) return number;
  }
  return std::nullopt;
}

void write_to_stream(const std::string& path, std::span<const std::string_view> parts) {
  // Opening a descriptor's file anew would lose its position, and so what was written before or comes after.
  const std::optional<int> own = descriptor_named(path);
  const Descriptor stream(own ? fcntl(*own, F_DUPFD_CLOEXEC, 0)
                              : open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  check(stream.number >= 0);
  write_all(stream.number, parts);
}

/// A file that is to take another's place. It has no name until it is whole, so a killed process leaves
/// nothing. On a file system without such files, as NFS is, its lock tells that its writer lives.
class Temporary {
 public:
  Temporary(const fs::path& folder, mode_t mode)
      : path_(folder / fmt::format("{}{:08x}", temporary_prefix, std::random_device()())),
        file_(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)) {
    if (file_.number < 0 || access(in_proc().c_str(), F_OK) != 0) {
      file_.reset(open(path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
      check(file_.number >= 0);
      has_name_ = true;
    }
    flock(file_.number, LOCK_EX);  // where there are no locks, no file counts as abandoned
  }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() {
    if (has_name_) unlink(path_.c_str());
  }

  int descriptor() const { return file_.number; }

  void rename_to(const fs::path& destination) {
    check(has_name_ || linkat(AT_FDCWD, in_proc().c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    has_name_ = true;
    check(rename(path_.c_str(), destination.c_str()) == 0);
    has_name_ = false;
  }

 private:
  std::string in_proc() const { return fmt::format("/proc/self/fd/{}", file_.number); }

  fs::path path_;
  Descriptor file_;
  bool has_name_ = false;
};

/// As far as this user may give them, and the file system has them.
void copy_permissions(const fs::path& older, const struct stat& status, int file) {
  if (fchown(file, status.st_uid, status.st_gid) != 0) std::ignore = fchown(file, -1, status.st_gid);
  fchmod(file, status.st_mode & ACCESSPERMS);
  constexpr const char* access_list = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  if (const ssize_t size = getxattr(older.c_str(), access_list, list.data(), list.size()); size > 0)
    fsetxattr(file, access_list, list.data(), size, 0);
}

void replace_users_file(const fs::path& path, std::span<const std::string_view> parts,
                        const std::function<void()>& confirm) {
  struct stat older{};
  const bool exists = stat(path.c_str(), &older) == 0;
  // `rename` would not respect a write-protected file.
  check(exists ? faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0 : errno == ENOENT);
  remove_abandoned_files(path.parent_path());
  Temporary file(path.parent_path(), exists ? 0600 : 0666);
  if (exists) copy_permissions(path, older, file.descriptor());
  write_all(file.descriptor(), parts);
  check(fsync(file.descriptor()) == 0);
  if (confirm) confirm();
  file.rename_to(path);
  // If this is refused, a crash still leaves one of the two files whole.
  fsync(Descriptor(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).number);
}

}  // namespace

void write_atomically(const std::string& path, std::span<const std::string_view> parts, Owner owner,
                      const std::function<void()>& confirm) {
  require(!path.empty() && path.find('\0') == std::string::npos, "this is no name for a file: '{}'", path);
  if (owner == Owner::strop) create_parent_folders(path);
  within(path, [&] {
    if (owner == Owner::strop) {
      Temporary file(fs::absolute(path).parent_path(), 0644);
      write_all(file.descriptor(), parts);
      if (confirm) confirm();
      file.rename_to(path);
    } else if (is_stream(path)) {
      write_to_stream(path, parts);
      if (confirm) confirm();
    } else {
      replace_users_file(link_chain(path).back(), parts, confirm);
    }
  });
}

bool is_stream(const std::string& path) {
  std::error_code absent;
  return fs::is_other(path, absent) || descriptor_named(path).has_value();
}

void remove_abandoned_files(const std::string& folder) {
  constexpr time_t seconds_to_lock = 60;  // a writer locks its file before the first byte
  std::error_code unreadable;             // then they stay
  for (fs::directory_iterator entry(folder, unreadable); entry != fs::directory_iterator();
       entry.increment(unreadable)) {
    const fs::path& path = entry->path();
    if (!path.filename().string().starts_with(temporary_prefix)) continue;
    const Descriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status{};
    if (fstat(file.number, &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const bool was_locked = status.st_size > 0 || time(nullptr) - status.st_mtime > seconds_to_lock;
    if (was_locked && flock(file.number, LOCK_SH | LOCK_NB) == 0) unlink(path.c_str());
  }
}

}  // namespace strop
