#include "base/files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/error.h"

namespace strop {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

/// Closes a file when it goes out of scope. The number is negative if opening failed.
struct Descriptor {
  int number;
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

int64_t time_of(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

/// A cache can be filled again. A user's file must survive a crash, and keeps its permissions.
enum class Owner : uint8_t { strop, user };

void write_and_rename(const std::string& path, std::span<const std::string_view> parts, Owner owner) {
  create_parent_folders(path);
  const std::string temporary = fmt::format("{}.{:08x}", path, std::random_device()());
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (file.number < 0) fail("{}: cannot write it: {}", path, last_error());
  if (struct stat older{}; owner == Owner::user && stat(path.c_str(), &older) == 0)
    fchmod(file.number, older.st_mode & 0777);
  const auto put = [&](std::string_view part) { return write_all(file.number, part); };
  const bool is_written =
      std::ranges::all_of(parts, put) && (owner != Owner::user || fsync(file.number) == 0);
  if (is_written && rename(temporary.c_str(), path.c_str()) == 0) return;
  const std::string cause = last_error();
  unlink(temporary.c_str());
  fail("{}: cannot write it: {}", path, cause);
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_set(const char* variable) { return !environment(variable).empty() && environment(variable) != "0"; }

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.number < 0 || fstat(file.number, &status_) != 0)
    fail("{}: cannot read it: {}", path, last_error());
  require(S_ISREG(status_.st_mode), "{}: this is {}, not a file", path,
          S_ISDIR(status_.st_mode) ? "a folder" : "a device or pipe");
  path_ = std::filesystem::absolute(path);
  size_ = status_.st_size;
  checked_time_ = time_of(status_);
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (data_ == MAP_FAILED) fail("{}: cannot map it: {}", path, last_error());
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::release() const {
  if (data_ != nullptr) madvise(data_, size_, MADV_DONTNEED);  // advice: if it is refused, they just stay
}

void MappedFile::require_unchanged() const {
  require_unchanged([] { return false; });
}

void MappedFile::require_unchanged(const std::function<bool()>& is_as_before) const {
  struct stat now{};
  if (stat(path_.c_str(), &now) != 0 || now.st_ino != status_.st_ino || now.st_dev != status_.st_dev) return;
  require(now.st_size == status_.st_size && (time_of(now) == checked_time_ || is_as_before()),
          "{} was written to after it was loaded, and this call needs it: load it again", path_);
  if (time_of(now) != checked_time_) checked_time_ = time_of(now);
}

void create_parent_folders(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code problem;
  if (!folder.empty()) std::filesystem::create_directories(folder, problem);
  require(!problem, "{}: cannot create this folder: {}", folder.string(), problem.message());
}

void write_atomically(const std::string& path, std::string_view bytes) {
  write_and_rename(path, {&bytes, 1}, Owner::strop);
}

void write_durably(const std::string& path, std::span<const std::string_view> parts) {
  std::error_code broken;
  const std::string linked =
      std::filesystem::is_symlink(path, broken) ? std::filesystem::canonical(path, broken) : "";
  write_and_rename(linked.empty() ? path : linked, parts, Owner::user);
}

std::string installed_file(std::string_view name) {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&installed_file), &own);
  // A program that was found on the PATH knows only its name.
  const bool is_path = std::string_view(own.dli_fname).find('/') != std::string_view::npos;
  std::error_code problem;
  const std::filesystem::path folder =
      std::filesystem::weakly_canonical(is_path ? own.dli_fname : "/proc/self/exe", problem).parent_path();
  for (const char* other : {".", "strop", "../" STROP_LIBRARY_FOLDER "/strop"}) {
    if (const auto path = folder / other / name; std::filesystem::is_regular_file(path, problem))
      return path.lexically_normal();
  }
  return folder / name;
}

std::string cache_folder() {
  if (std::string chosen = environment("STROP_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const std::string xdg = environment("XDG_CACHE_HOME"); xdg.starts_with('/')) return xdg + "/strop";
  std::string home = environment("HOME");
  passwd entry{};
  passwd* user = nullptr;
  std::string texts(16384, '\0');
  if (home.empty() && getpwuid_r(geteuid(), &entry, texts.data(), texts.size(), &user) == 0 &&
      user != nullptr)
    home = user->pw_dir;
  return home + "/.cache/strop";
}

}  // namespace strop
