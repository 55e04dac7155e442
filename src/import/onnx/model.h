#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The parts of an ONNX file that strop reads. Views point into the file's bytes.

namespace strop::onnx {

/// Subgraphs and calls of functions, counted together.
constexpr int deepest_nesting = 32;

struct Tensor {
  std::string name{};
  int64_t element_type = 0;
  std::vector<int64_t> shape{};
  std::string_view raw{};
  std::string loose{};              ///< in place of `raw`, for floats that the file has in several pieces
  std::vector<int64_t> integers{};  ///< in place of `raw`; a half float is given by its bits
  /// The location, offset and length, if another file has the data.
  std::map<std::string, std::string> external{};
  std::vector<Tensor> sparse{};  ///< in place of any data: the values and their indices
};

struct Body;

struct Attribute {
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<std::string> texts;
  std::optional<Tensor> tensor;
  std::shared_ptr<Body> graph;
  std::string reference;  ///< within a function, the attribute of its caller that this one stands for
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

/// A NodeProto. An empty name among its inputs or outputs stands for one that is left out.
struct Operation {
  std::string name;
  std::string type;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;

  std::string full_type() const { return domain.empty() ? type : domain + "." + type; }
  std::string label() const {
    return type + " node '" + (name.empty() && !outputs.empty() ? outputs[0] : name) + "'";
  }
};

bool draws_random_numbers(std::string_view type);

struct Dimension {
  int64_t size = -1;  ///< negative if it is not fixed
  std::string name;
};

/// An input or output of a graph.
struct Declaration {
  std::string name;
  int64_t element_type = 0;  ///< 0 if it holds no tensors
  std::optional<std::vector<Dimension>> shape;
  bool is_sequence = false;
  bool is_optional = false;
};

/// A graph, or the body of a function.
struct Body {
  std::vector<Operation> operations;
  std::map<std::string, Tensor> initializers;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
};

using Opsets = std::map<std::string, int64_t>;  ///< by domain; the default one is ""

struct LocalFunction {
  Body body;
  Opsets opsets;
  Attributes defaults;
};

struct Metadata {
  std::map<std::string, std::string> texts;  ///< by ONNX Runtime's names for them
  std::map<std::string, std::string> custom;
  int64_t version = INT64_MAX;  ///< as in ONNX Runtime, if the file has none
};

struct Model {
  Body graph;
  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, LocalFunction> functions;
  Metadata metadata;

  /// The function that it calls, or null.
  const LocalFunction* function_of(const Operation& operation) const;
};

/// Throws an Error that says why the bytes are not a whole ONNX model.
Model read_model(std::string_view bytes);

/// From a serialised TensorProto.
Tensor read_lone_tensor(std::string_view bytes);

}  // namespace strop::onnx
