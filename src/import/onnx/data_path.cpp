#include "import/onnx/data_path.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"

namespace strop::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_within(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_relative(folder);
  return !rest.empty() && *rest.begin() != "..";
}

/// A repository's snapshots link into CACHE/models--OWNER--NAME/blobs. A large file there is a link again, to
/// CACHE/blobs/ab/abcd..., which is named by its hash and shared by all repositories.
bool lies_in_shared_store(const fs::path& path, const fs::path& blobs) {
  constexpr size_t hash_digits = 64;
  const std::string name = path.filename();
  const fs::path repository = blobs.parent_path();
  return blobs.filename() == "blobs" && repository.filename().string().find("--") != std::string::npos &&
         name.size() == hash_digits && name.find_first_not_of("0123456789abcdef") == std::string::npos &&
         path == repository.parent_path() / "blobs" / name.substr(0, 2) / name;
}

}  // namespace

std::string external_data_path(const std::string& model_path, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path path = fs::path(model_path).parent_path() / relative;
  const auto require_inside = [&](bool is_inside) {
    require(is_inside, "its data's path '{}' leaves the model's folder", location);
  };
  require_inside(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
                 location.find('\0') == std::string::npos);
  std::error_code problem;
  const fs::path real = fs::weakly_canonical(path, problem);
  require(!problem, "{}: cannot read it: {}", path.string(), problem.message());
  require_inside(std::ranges::any_of(link_chain(model_path), [&](const fs::path& model) {
    return lies_within(real, model.parent_path()) || lies_in_shared_store(real, model.parent_path());
  }));
  require(fs::exists(real, problem), "its external data is missing: there is no file {}", path.string());
  return path;
}

}  // namespace strop::onnx
