#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/digest.h"

namespace strop {

/// Object code under the digest of the text that it came from. The key covers all that decides the code,
/// so an entry is never stale. New code stays in memory until it is saved: tuning's would only fill the disk.
class CodeCache {
 public:
  explicit CodeCache(std::string folder) : folder_(std::move(folder)) {}

  /// Compiles it if its entry is missing or damaged. Any thread may call this.
  std::string object_of(const std::string& text);

  std::optional<std::string> find(const std::string& text);
  bool has(const std::string& text) { return find(text).has_value(); }
  /// Keeps the code of a text that was compiled elsewhere.
  void add(const std::string& text, std::string object);

  /// How many were compiled or added, and not forgotten since.
  size_t new_objects();
  /// Warns if they cannot be written. Then removes the entries that were used longest ago, if the folder has
  /// outgrown STROP_CACHE_MB.
  void save_new_objects();
  void forget_new_objects();

 private:
  std::string path_of(const Digest& key) const { return folder_ + "/" + key.hex() + ".code"; }

  std::string folder_;
  std::mutex mutex_;
  std::map<Digest, std::string> new_objects_;
};

}  // namespace strop
