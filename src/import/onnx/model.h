#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The parts of an ONNX file that strop reads. Views point into the file's bytes.

namespace strop::onnx {

struct Tensor {
  std::string name;
  int element_type = 0;
  std::vector<int64_t> shape;
  std::string_view raw;
  std::vector<float> floats;
  std::vector<int64_t> integers;
  std::map<std::string, std::string>
      external;  ///< location, offset and length, if the data is in another file
};

struct Attribute {
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::string text;
  std::optional<Tensor> tensor;
};

struct Operation {
  std::string name;
  std::string type;
  std::string domain;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
};

struct Dimension {
  int64_t size = -1;  ///< negative if it is not fixed
  std::string name;
};

struct Declaration {
  std::string name;
  int element_type = 0;  ///< 0 if it is not a tensor
  std::optional<std::vector<Dimension>> shape;
};

struct Model {
  std::map<std::string, int64_t> opsets;  ///< by domain; the default one is ""
  std::vector<Operation> operations;
  std::vector<Tensor> initializers;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
};

/// Throws an Error that says why the bytes are not a whole ONNX model.
Model read_model(std::string_view bytes);

}  // namespace strop::onnx
