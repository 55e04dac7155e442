#pragma once

#include <map>
#include <optional>

#include "base/target.h"
#include "ir/graph.h"

// The one pass that changes results, because the user asked for it. It rounds the factors of layers, and
// leaves it to `narrow_products` to make use of that.

namespace strop {

enum class Precision : uint8_t { own, int16, bf16, fp16, int8, int8_weights, int4_weights, automatic };

/// From "fp32", "int16", "bf16", "fp16", "int8", "int8-weights", "int4-weights" or "auto".
Precision precision_named(std::string_view name);

/// A sum of products of data with weights that are not quantized yet, or with other data.
struct Layer {
  int node = 0;
  Scalar data{};           ///< empty if it has no weights, as in attention
  int source = 0;          ///< the node that has its data, before any views and padding
  std::string key;         ///< the same in each graph that is imported from one model
  bool is_linear = false;  ///< it sums along one axis, unlike a convolution
  /// It is linear, with thousands of outputs, as a vocabulary is. It takes no fixed range.
  bool is_wide = false;
  bool suits_int4 = false;
  int64_t weights = 0;
  double multiply_adds = 0;
};

std::vector<Layer> find_layers(const Graph& graph);

/// How a layer multiplies, roughly from the most exact to the least.
enum class Arithmetic : uint8_t {
  float32,
  int16,  ///< wherever its schedule gains by that; the only other one for a layer without weights
  fp16,
  bf16,
  int8_weights,
  int8_dynamic,  ///< each row of the data in its own range; only for a linear layer
  int8_fixed,    ///< all data in one range
  int4_weights,
};

std::string_view name_of(Arithmetic arithmetic);

struct LayerForm {
  Arithmetic arithmetic = Arithmetic::float32;
  /// The fixed range, which includes zero.
  double low = 0;
  double high = 0;
};

/// The form of each layer, by its key. A layer that it lacks stays float32.
using Recipe = std::map<std::string, LayerForm>;

struct Lowering {
  Precision precision = Precision::own;
  std::optional<Recipe> recipe{};  ///< `automatic` needs one. Without one, int8 makes linear layers dynamic.
  /// Computes each of the recipe's layers in float32 too. One more input then has a boolean for each of the
  /// graph's layers, which says whether its form counts. So one program can try each layer alone.
  bool has_switches = false;
};

/// The graph stays in float32: a factor is rounded and widened again. Sums of few terms are left alone.
Graph lower_precision(const Graph& graph, const Lowering& lowering, const Target& target);

}  // namespace strop
