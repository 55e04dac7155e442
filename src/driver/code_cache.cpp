#include "driver/code_cache.h"

#include <fstream>
#include <sstream>

#include "base/files.h"
#include "codegen/machine_code.h"

namespace strop {
namespace {

/// The format's version, and a checksum of the key and the code.
std::string header_for(const Digest& key, std::string_view object) {
  return "strop code 1 " + key.then(digest_of(object)).hex() + "\n";
}

}  // namespace

Digest CodeCache::key_of(const std::string& llvm_text) {
  return digest_of(backend_version).then(digest_of(llvm_text));
}

std::optional<std::string> CodeCache::find(const Digest& key) const {
  std::ostringstream contents;
  contents << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  std::string object = entry.substr(entry.find('\n') + 1);
  if (!entry.starts_with(header_for(key, object))) return std::nullopt;
  return object;
}

void CodeCache::store(const Digest& key, const std::string& object) const {
  write_atomically(path_of(key), header_for(key, object) + object);
}

}  // namespace strop
