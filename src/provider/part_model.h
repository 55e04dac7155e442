#pragma once

#include "provider/partition.h"
#include "provider/weight_files.h"

namespace strop::provider {

/// A part as an ONNX model of its own, which both strop and ONNX Runtime can read.
class PartModel {
 public:
  PartModel(Ort::ConstGraph graph, const Part& part);

  /// What ONNX Runtime inferred of the inputs' shapes is only a guess where the file's own notes are wrong.
  enum class Shapes : uint8_t { inferred, open };
  std::string bytes(Shapes shapes) const;
  /// Those of its external data, by location.
  const std::map<std::string, std::string>& paths() const { return weights_.paths(); }
  const std::set<std::string>& initializers() const { return initializers_; }

 private:
  WeightFiles weights_;
  std::set<std::string> initializers_;
  // Each is a run of protobuf fields.
  std::string versions_;
  std::string graph_;  // without its inputs
  std::map<Shapes, std::string> inputs_;
};

}  // namespace strop::provider
