#pragma once

#include <optional>
#include <string>

#include "base/digest.h"

namespace strop {

/// Object code on disk, under the digest of the LLVM IR that it came from. The key covers all that decides
/// the code, so an entry is never stale.
class CodeCache {
 public:
  explicit CodeCache(std::string folder) : folder_(std::move(folder)) {}

  static Digest key_of(const std::string& llvm_text);

  /// Nothing if the entry is missing or damaged.
  std::optional<std::string> find(const Digest& key) const;
  /// Throws an Error if it cannot be written.
  void store(const Digest& key, const std::string& object) const;

 private:
  std::string path_of(const Digest& key) const { return folder_ + "/" + key.hex() + ".code"; }

  std::string folder_;
};

}  // namespace strop
