#pragma once

#include <map>
#include <optional>

#include "base/target.h"
#include "ir/graph.h"

// The one pass that changes results, because the user asked for it. It rounds the factors of layers, and
// leaves it to `narrow_products` to make use of that.

namespace strop {

enum class Precision : uint8_t { own, bf16, fp16, int8, int8_weights, int4_weights, int16 };

/// From "fp32", "bf16", "fp16", "int8", "int8-weights", "int4-weights" or "int16".
Precision precision_named(std::string_view name);

/// A sum of products of data with weights that are not quantized yet.
struct Layer {
  int node = 0;
  Scalar data;
  int source = 0;          ///< the node that has its data, before any views and padding
  std::string key;         ///< the same in each graph that is imported from one model
  bool is_linear = false;  ///< it sums along one axis, unlike a convolution
  /// It is linear, with thousands of outputs, as a vocabulary is. It takes no fixed range.
  bool is_wide = false;
  int64_t weights = 0;
  double multiply_adds = 0;
};

std::vector<Layer> find_layers(const Graph& graph);

/// How a layer's data becomes int8.
struct DataForm {
  enum class Kind : uint8_t {
    float32,  ///< it does not
    fixed,    ///< within one range, which includes zero
    dynamic,  ///< within each row's own; only for a linear layer
  };
  Kind kind = Kind::float32;
  double low = 0;
  double high = 0;
};

/// The form of each layer, by its key. A layer that it lacks stays float32.
using Recipe = std::map<std::string, DataForm>;

struct Lowering {
  Precision precision = Precision::own;
  std::optional<Recipe> recipe{};  ///< for int8; without one, linear layers are dynamic
};

/// The graph stays in float32: a factor is rounded and widened again. Sums of few terms are left alone.
Graph lower_precision(const Graph& graph, const Lowering& lowering, const Target& target);

/// A graph in float32 that rounds as int8 would. It has one more weight for each layer, an int32 that is the
/// layer's DataForm::Kind, so one program can try them all.
Graph simulate_int8(const Graph& graph, const Recipe& ranges);

}  // namespace strop
