#pragma once

#include <map>

#include "base/descriptor.h"
#include "provider/onnxruntime.h"

namespace strop::provider {

/// ONNX Runtime frees a part's weights once they are packed, but a variant that is compiled later needs them
/// again. So they lie in files: the model's own external data, and a temporary one for the rest.
class WeightFiles {
 public:
  explicit WeightFiles(Ort::ConstGraph graph);

  struct Range {
    std::string location;
    size_t offset = 0;
    size_t length = 0;
  };
  /// Nothing for one that should be written into the model.
  std::optional<Range> range_of(Ort::ConstValueInfo initializer);
  /// Call it after the last of those.
  void finish();

  /// By location. The temporary file has its path for as long as this lives.
  const std::map<std::string, std::string>& paths() const { return paths_; }

 private:
  Range append(std::string_view bytes);

  std::string folder_;  // the model's
  std::map<std::string, std::string> paths_;
  size_t inline_bytes_ = 0;
  Descriptor temporary_{-1};
  int64_t temporary_bytes_ = 0;
};

}  // namespace strop::provider
