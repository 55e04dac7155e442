#include "base/files.h"

#include <dlfcn.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace strop {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_set(const char* variable) { return !environment(variable).empty() && environment(variable) != "0"; }

void create_parent_folders(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code problem;
  if (!folder.empty()) std::filesystem::create_directories(folder, problem);
  require(!problem, "{}: cannot create this folder: {}", folder.string(), problem.message());
}

std::vector<std::string> link_chain(const std::string& path) {
  namespace fs = std::filesystem;
  constexpr size_t most_links = 40;  // as in Linux, which then reports a cycle
  std::vector<std::string> chain;
  std::error_code problem;
  for (fs::path step = fs::absolute(path); chain.size() <= most_links;) {
    const fs::path folder = fs::canonical(step.parent_path(), problem);
    if (!problem) step = folder / step.filename();  // or else opening it says why not
    chain.push_back(step);
    const fs::path target = fs::read_symlink(step, problem);
    if (problem) break;
    step = step.parent_path() / target;
  }
  return chain;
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
