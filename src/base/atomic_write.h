#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace strop {

enum class Owner : uint8_t {
  /// A cache's entry, which can be made again. Its folder is created.
  strop,
  /// A user's file is on the disk before it takes an older one's place, and gets that one's permissions. A
  /// symbolic link is followed, and a stream is simply written to.
  user,
};

/// Replaces the file whole or not at all. Every file that strop writes goes through this.
/// `confirm` is called last before the replacement, and may prevent it by throwing.
void write_atomically(const std::string& path, std::span<const std::string_view> parts, Owner owner,
                      const std::function<void()>& confirm = {});

/// For a cache's entry.
inline void write_atomically(const std::string& path, std::string_view bytes) {
  write_atomically(path, {&bytes, 1}, Owner::strop);
}

/// Whether it is a pipe, a device, or an open descriptor such as /dev/stdout, and so cannot be replaced.
bool is_stream(const std::string& path);

/// Removes what killed writes have left in the folder. Writing a user's file does that by itself.
void remove_abandoned_files(const std::string& folder);

}  // namespace strop
