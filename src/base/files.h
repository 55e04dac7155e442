#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// Creates the folders above `path`.
void create_parent_folders(const std::string& path);

/// The path, and then each that its symbolic link leads to in turn. All are absolute, and have no link among
/// their folders. The last need not exist.
std::vector<std::string> link_chain(const std::string& path);

/// The path of a file that lies beside strop's own code, or else where `cmake --install` puts its helpers.
std::string installed_file(std::string_view name);

/// Empty if the variable is not set.
std::string environment(const char* name);

/// Whether an environment variable is neither empty nor 0.
bool is_set(const char* variable);

/// STROP_CACHE_DIR, or "strop" in the XDG cache folder.
std::string cache_folder();

}  // namespace strop
