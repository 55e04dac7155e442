#include "codegen/code_cache.h"

#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "codegen/machine_code.h"

namespace strop {
namespace {

/// The format's version, and a checksum of the key and the code.
std::string header_for(const Digest& key, std::string_view object) {
  return "strop code 1 " + key.then(digest_of(object)).hex() + "\n";
}

}  // namespace

std::string CodeCache::object_of(const std::string& llvm_text) {
  const Digest key = digest_of(backend_version).then(digest_of(llvm_text));
  if (std::optional<std::string> found = find(key)) return *std::move(found);
  const std::string object = object_code(llvm_text);
  const std::lock_guard lock(mutex_);
  return new_objects_[key] = object;
}

std::optional<std::string> CodeCache::find(const Digest& key) {
  if (const std::lock_guard lock(mutex_); new_objects_.contains(key)) return new_objects_[key];
  std::ostringstream contents;
  contents << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  std::string object = entry.substr(entry.find('\n') + 1);
  if (!entry.starts_with(header_for(key, object))) return std::nullopt;
  return object;
}

void CodeCache::save_new_objects() const {
  try {
    for (const auto& [key, object] : new_objects_)
      write_atomically(path_of(key), header_for(key, object) + object);
  } catch (const Error& error) {
    warn(fmt::format("the generated code is not cached, so the next start compiles again: {}", error.what()));
  }
}

}  // namespace strop
