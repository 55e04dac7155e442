#include "passes/lower_precision.h"

#include <cfloat>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "ops/ops.h"
#include "passes/factors.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

using ops::Value;

/// A shorter sum gains nothing, and is often exact on purpose, as rotary positions are.
constexpr int64_t fewest_terms = 8;
/// Blocks of 128 take 2% longer than those of 256, and have three quarters of the error. That keeps
/// pretrained models within 0.001 where nothing measures them.
constexpr int plain_int16_block = 128;
constexpr int checked_int16_block = 256;
/// int4 weights that share a bfloat16 scale and a zero point of one byte. That makes 4.75 bits for each.
constexpr int64_t int4_block = 32;

/// A block's scale is searched among this many, from `widest_scale` times the one that just spans it
/// downwards.
constexpr int64_t scale_candidates = 8;
constexpr double widest_scale = 1.04;
constexpr double scale_step = 0.025;
/// Of a model's weights, the share in its smallest layers that int4 leaves in int8.
constexpr double share_of_wider_layers = 0.06;

/// From this many outputs on, the weights show reliably how each input is used.
constexpr int64_t outputs_of_a_wide_layer = 8192;

/// The first weight that a constant expression follows from, or null.
const Node* first_weight(const Graph& graph, const Scalar& x) {
  for (std::vector<Scalar> loads = loads_in(x); !loads.empty();) {
    const Node& node = graph.nodes[loads.front()->tensor];
    if (node.kind == NodeKind::weight) return &node;
    loads = loads_in(node.body);
  }
  return nullptr;
}

bool has_codes(const Scalar& x) {
  return any_part(x, [](const Scalar& part) { return has_bounds(part->dtype); });
}

/// The axes of a layer's outputs: those that the weights use. There are none if the data shares one.
std::vector<Var> own_axes(const Node& node, const Scalar& weights, const Scalar& data) {
  std::vector<Var> axes = axes_of(node);
  std::erase_if(axes, [&](const Var& axis) { return !uses(weights, axis); });
  return uses_any(data, axes) ? std::vector<Var>() : axes;
}

/// A layer's node while its factors are rounded.
struct Factors {
  Factors(Graph& graph, Known& constants, Node contraction)
      : graph(graph),
        node(std::move(contraction)),
        data(node.body->operands[0]),
        weights(node.body->operands[1]) {
    if (constants(graph, data)) std::swap(data, weights);
  }

  /// The node that has the data, and the data as it would be read from another node of that shape.
  Value source() const { return {&graph, source_of(graph, data).value_or(Source{data, {}}).element->tensor}; }
  Scalar data_from(Value other) const { return redirected(graph, data, other.id, real_number(0)); }

  /// Symmetric, with one scale for each sum. Nothing is stored but the scales.
  Scalar int8_weights(int largest_code = INT8_MAX) const {
    const Scalar largest = add_along_used_axes(graph, {.kind = NodeKind::reduce,
                                                       .shape = node.shape,
                                                       .reduced = node.reduced,
                                                       .combine = Op::max,
                                                       .body = apply(Op::abs, {weights})});
    const Scalar scale = scale_for(largest, largest_code);
    return cast(apply(Op::saturate, {weights / scale, real_number(-largest_code), real_number(largest_code)}),
                DType::float32) *
           scale;
  }

  /// (code - zero) × scale, with a scale and a zero point for each block of the sum. So a tiny weight becomes
  /// exactly 0, and a huge input that meets it does no harm. The scale is the candidate with the least
  /// squared error.
  Scalar int4_weights() const {
    constexpr int largest_code = 15;
    Node blocks{.kind = NodeKind::reduce, .shape = node.shape, .reduced = {int4_block}};
    blocks.shape.push_back(node.reduced[0] / int4_block);
    const Var block = axes_of(blocks).back();
    const Var step = reduce_axes_of(node)[0];
    blocks.body = substitute(weights, {{step, Sym(block) * int4_block + reduce_axes_of(blocks)[0]}});
    const auto extreme = [&](Op op) {
      blocks.combine = op;
      return apply(op, {add_along_used_axes(graph, blocks), real_number(0)});
    };
    const auto stored = [&](const Scalar& x, DType dtype) {
      return cast(add_along_used_axes(graph, {.shape = blocks.shape, .body = cast(x, dtype)}),
                  DType::float32);
    };
    const auto as_code = [](const Scalar& x) {
      return apply(Op::saturate, {x, real_number(0), real_number(largest_code)});
    };
    const Scalar lowest = extreme(Op::min);
    const Scalar spanning = (extreme(Op::max) - lowest) / real_number(largest_code);
    const Scalar zeros = stored(as_code(apply(Op::neg, {lowest}) / spanning), DType::uint8);
    const auto rounded = [&](const Scalar& x, const Scalar& scale, const Scalar& zero) {
      return (cast(as_code(x * (real_number(1) / scale) + zero), DType::float32) - zero) * scale;
    };
    const auto candidate = [&](const Scalar& number) {
      const Scalar share = real_number(widest_scale) - real_number(scale_step) * cast(number, DType::float32);
      return widen(cast(spanning * share, DType::bfloat16));
    };
    const Scalar best = least_error_at(blocks, [&](const Scalar& number) {
      return rounded(blocks.body, candidate(number), zeros) - blocks.body;
    });
    const Substitution at_step{{block, Sym(step) / int4_block}};
    return rounded(weights, substitute(stored(candidate(best), DType::bfloat16), at_step),
                   substitute(zeros, at_step));
  }

  /// For each of the blocks, the number of the candidate whose errors have the least sum of squares. If none
  /// is a number, that is 0.
  Scalar least_error_at(const Node& blocks, const std::function<Scalar(const Scalar&)>& error_of) const {
    Node errors{.kind = NodeKind::reduce, .shape = blocks.shape, .reduced = blocks.reduced};
    errors.shape.emplace_back(scale_candidates);
    const Var tried = axes_of(errors).back();
    const Scalar error = error_of(index_value(tried));
    errors.body = error * error;
    Node choice{
        .kind = NodeKind::reduce, .shape = blocks.shape, .reduced = {scale_candidates}, .combine = Op::min};
    const Var number = reduce_axes_of(choice)[0];
    const Scalar total = choice.body = substitute(add_along_used_axes(graph, errors), {{tried, number}});
    const Scalar is_least = apply(Op::equal, {total, add_along_used_axes(graph, choice)});
    choice.combine = Op::max;
    choice.body = apply(Op::select, {is_least, cast(index_value(number), DType::int32), whole_number(0)});
    return add_along_used_axes(graph, choice);
  }

  /// The data of a linear layer as rows, after `change`.
  Scalar data_by_rows(const std::function<Value(Value)>& change) const {
    const Scalar rows = add_rows(graph, node, data);
    return change({&graph, rows->tensor})(rows->indices);
  }

  /// Σ x w = Σ (x × spread) ((w - mean) / spread) + Σ x mean, with the mean and spread of each input's
  /// weights. A language model's last layer gets a few huge inputs, whose weights hardly differ. Rounding
  /// them as coarsely as the others takes GPT-2's perplexity from 23 to 160 in int4, and this brings it back
  /// to 24.
  void level() {
    const std::vector<Var> outputs = own_axes(node, weights, data);
    const Var step = reduce_axes_of(node)[0];
    const auto average = [&](const Scalar& x) {
      const Value total = ops::reduce(graph, Op::add, node.reduced, extents_of(outputs),
                                      [&](const ops::Index& i, const ops::Index& r) {
                                        Substitution axes = pair_up(outputs, r);
                                        axes.emplace_back(step, i[0]);
                                        return substitute(x, axes);
                                      });
      return total / static_cast<double>(hint_of(product(extents_of(outputs))));
    };
    const Scalar mean = average(weights)({step});
    const Scalar centred = weights - mean;
    const Value variance = average(centred * centred);
    const Value spread = sqrt(maximum(variance, number_like(variance, FLT_MIN)));
    common = add_along_used_axes(
        graph, {.kind = NodeKind::reduce, .shape = node.shape, .reduced = node.reduced, .body = data * mean});
    data = data_by_rows([&](Value rows) { return rows * spread; });
    weights = centred / spread({step});
  }

  /// Adds the layer, with these in place of its weights.
  Value add_with(const Scalar& rounded) {
    node.body = data * rounded;
    const Value sums{&graph, graph.add(node)};
    return common ? ops::map(graph, node.shape, [&](const ops::Index& i) { return sums(i) + common; }) : sums;
  }

  Graph& graph;
  Node node;
  Scalar data;
  Scalar weights;
  Scalar common;  // what `level` took out of every output
};

/// The input of a clamp such as ReLU6, if the fixed range lies within its limits and so does its work.
Value unclamped(Value x, const LayerForm& form) {
  const Scalar& body = x.node().body;
  if (!x.node().is_map() || (body->op != Op::min && body->op != Op::max)) return x;
  const Scalar& source = body->operands[0];
  const Scalar& limit = body->operands[1];
  const bool is_implied = limit->op == Op::literal && (body->op == Op::min ? limit->value.real >= form.high
                                                                           : limit->value.real <= form.low);
  return is_implied && is_identity(*x.graph, source, x.node()) ? unclamped({x.graph, source->tensor}, form)
                                                               : x;
}

/// Rounded to one of 256 values between the form's two ends.
Value in_fixed_range(Value x, const LayerForm& form) {
  const double scale = std::max<double>((form.high - form.low) / UINT8_MAX, FLT_MIN);
  const ops::Quantization how{number_like(x, scale),
                              ops::full(*x.graph, {}, literal(DType::uint8, std::round(-form.low / scale)))};
  return dequantize(quantize(x, how), how);
}

/// Each row rounded to int8, with a scale that suits its largest magnitude.
Value in_own_ranges(Value rows) {
  const Value largest = reduce(Op::max, abs(rows), {-1}, ops::KeepDims::yes);
  const ops::Quantization how{
      ops::elementwise("quantize", {largest},
                       [](const ops::Elements& e) { return scale_for(e[0], INT8_MAX); }),
      ops::full(*rows.graph, {}, literal(DType::int8, 0.0))};
  return dequantize(quantize(rows, how), how);
}

/// Whether the target multiplies both factors in a half type.
bool multiplies_halves(Arithmetic arithmetic, const Target& target) {
  if (target.gpu)
    return target.gpu->has_tensor_cores() &&
           (arithmetic == Arithmetic::bf16 || arithmetic == Arithmetic::fp16);
  return arithmetic == Arithmetic::bf16 && target.rates.bf16 > 1;
}

bool is_residual_sum(const Graph& graph, const Node& node) {
  return node.is_map() && node.body->op == Op::add &&
         std::ranges::all_of(node.body->operands,
                             [&](const Scalar& x) { return is_identity(graph, x, node); });
}

/// Rounding a layer harms about equally whatever its size, so the smallest, such as those of grouped keys and
/// values, gain most from more bits. This is the size up to which they stay within their share.
int64_t largest_wider_layer(const std::map<int, Layer>& layers) {
  std::map<int64_t, double> by_size;
  double room = 0;
  for (const auto& [id, layer] : layers) {
    by_size[layer.weights] += static_cast<double>(layer.weights);
    room += share_of_wider_layers * static_cast<double>(layer.weights);
  }
  int64_t largest = 0;
  for (const auto& [size, weights] : by_size) {
    room -= weights;
    if (room >= 0) largest = size;
  }
  return largest;
}

class Lowerer {
 public:
  Lowerer(const Graph& graph, const Lowering& lowering, const Target& target)
      : lowering_(lowering), target_(target) {
    for (const Layer& layer : find_layers(graph)) layers_[layer.node] = layer;
    const int64_t largest_wider = largest_wider_layer(layers_);
    for (const auto& [id, layer] : layers_) {
      const LayerForm& form = forms_[id] = form_of(layer, layer.weights <= largest_wider);
      if (!layer.is_linear && rounds_source(form) && !lowering.has_switches) shared_[layer.source] = form;
    }
    const std::vector<std::vector<int>> users = users_of(graph);
    const std::vector<bool> pinned = pinned_nodes(graph);
    // Whether all that reads it, through views and padding, is a convolution that rounds it so or a residual
    // sum.
    const std::function<bool(int, Arithmetic)> may_round = [&](int id, Arithmetic arithmetic) {
      return !pinned[id] && std::ranges::all_of(users[id], [&](int user) {
        const Node& node = graph.nodes[user];
        if (layers_.contains(user)) return !layers_[user].is_linear && forms_[user].arithmetic == arithmetic;
        return only_moves(node) ? may_round(user, arithmetic) : is_residual_sum(graph, node);
      });
    };
    std::erase_if(shared_, [&](const auto& entry) {
      return !graph.nodes[entry.first].body || !may_round(entry.first, entry.second.arithmetic);
    });
  }

  int operator()(Graph& result, int id, const Node& node) {
    if (lowering_.has_switches && id == 0)
      switches_ = result.add_input("switches", DType::boolean, {std::ssize(layers_)}, {0});
    result.origin = node.name;
    const bool is_lowered = layers_.contains(id) && forms_[id].arithmetic != Arithmetic::float32;
    Value value =
        is_lowered ? lowered(Factors(result, constants_, node), id) : Value{&result, result.add(node)};
    if (is_lowered && lowering_.has_switches) {
      const Value exact{&result, result.add(node)};
      const Scalar is_on =
          load(switches_, DType::boolean, {std::distance(layers_.begin(), layers_.find(id))});
      value = ops::map(result, node.shape,
                       [&](const ops::Index& i) { return apply(Op::select, {is_on, value(i), exact(i)}); });
    }
    if (shared_.contains(id)) value = rounded(value, shared_[id]);
    result.origin.clear();
    return value.id;
  }

 private:
  LayerForm form_of(const Layer& layer, bool is_small) const {
    if (lowering_.recipe) {
      const auto found = lowering_.recipe->find(layer.key);
      return found != lowering_.recipe->end() ? found->second : LayerForm();
    }
    if (!layer.data && lowering_.precision != Precision::int16) return {};
    switch (lowering_.precision) {
      case Precision::int16: return {Arithmetic::int16};
      case Precision::bf16: return {Arithmetic::bf16};
      case Precision::fp16: return {Arithmetic::fp16};
      case Precision::int8: return {layer.is_linear ? Arithmetic::int8_dynamic : Arithmetic::float32};
      case Precision::int4_weights:
        return {layer.suits_int4 && !is_small ? Arithmetic::int4_weights : Arithmetic::int8_weights};
      default: return {Arithmetic::int8_weights};
    }
  }

  /// Whether a layer's data is rounded element by element, so that its source can be.
  bool rounds_source(const LayerForm& form) const {
    return multiplies_halves(form.arithmetic, target_) || form.arithmetic == Arithmetic::int8_fixed;
  }

  static Value rounded(Value x, const LayerForm& form) {
    if (form.arithmetic == Arithmetic::int8_fixed) return in_fixed_range(unclamped(x, form), form);
    return widen(cast(x, form.arithmetic == Arithmetic::fp16 ? DType::float16 : DType::bfloat16));
  }

  Scalar weights_of(const Factors& layer, Arithmetic arithmetic) const {
    switch (arithmetic) {
      case Arithmetic::bf16: return widen(cast(layer.weights, DType::bfloat16));
      case Arithmetic::fp16: return widen(cast(layer.weights, DType::float16));
      case Arithmetic::int8_weights: return layer.int8_weights();
      case Arithmetic::int4_weights: return layer.int4_weights();
      default: {
        const bool has_seven_bits =
            lowering_.precision == Precision::automatic && gains_from_int7(layer.node, target_);
        return layer.int8_weights(has_seven_bits ? largest_int7 : INT8_MAX);
      }
    }
  }

  Value lowered(Factors layer, int id) const {
    const LayerForm& form = forms_.at(id);
    if (form.arithmetic == Arithmetic::int16) {
      if (target_.rates.int16 > 1)
        layer.node.int16_block = lowering_.recipe ? checked_int16_block : plain_int16_block;
      return {&layer.graph, layer.graph.add(layer.node)};
    }
    if (layers_.at(id).is_wide && form.arithmetic >= Arithmetic::int8_weights) layer.level();
    if (form.arithmetic == Arithmetic::int8_dynamic) {
      layer.data = layer.data_by_rows(in_own_ranges);
    } else if (rounds_source(form) && !shared_.contains(layers_.at(id).source)) {
      layer.data = layer.data_from(rounded(layer.source(), form));
    }
    return layer.add_with(weights_of(layer, form.arithmetic));
  }

  const Lowering& lowering_;
  const Target& target_;
  int switches_ = 0;
  Known constants_;
  // All by old node.
  std::map<int, LayerForm> forms_;
  std::map<int, Layer> layers_;
  /// The sources of convolutions that are rounded for a residual sum too, so that only one form is stored.
  std::map<int, LayerForm> shared_;
};

}  // namespace

Precision precision_named(std::string_view name) {
  constexpr std::array<std::string_view, 8> names{"fp32", "int16",        "bf16",         "fp16",
                                                  "int8", "int8-weights", "int4-weights", "auto"};
  const auto* found = std::ranges::find(names, name);
  require(found != names.end(), "unknown precision '{}': choose {}", name, joined(names));
  return static_cast<Precision>(found - names.begin());
}

std::string_view name_of(Arithmetic arithmetic) {
  constexpr std::array names{"float32",      "int16",         "fp16",        "bf16",
                             "int8-weights", "dynamic range", "fixed range", "int4-weights"};
  return names.at(static_cast<size_t>(arithmetic));
}

std::vector<Layer> find_layers(const Graph& graph) {
  std::vector<Layer> layers;
  std::map<std::string, int> namesakes;
  const auto key_for = [&](const Node& node, const std::string& weight) {
    const std::string name = fmt::format("{}\n{}\n{}", graph.segment, node.name, weight);
    return fmt::format("{}\n{}", name, namesakes[name]++);
  };
  Known constants;
  for (int id = 0; id < length(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const Sym terms = product(node.reduced);
    if (node.kind != NodeKind::contract || node.dtype != DType::float32 || !terms.is_constant() ||
        terms.constant() < fewest_terms) {
      continue;
    }
    const bool is_linear = node.reduced.size() == 1;
    const auto multiply_adds = static_cast<double>(hint_of(product(node.shape)) * terms.constant());
    const int side = constants(graph, node.body->operands[0]) ? 0 : 1;
    const Scalar& weights = node.body->operands[side];
    const Scalar& data = node.body->operands[1 - side];
    if (!constants(graph, weights)) {
      if (is_linear)
        layers.push_back(
            {.node = id, .key = key_for(node, ""), .is_linear = true, .multiply_adds = multiply_adds});
      continue;
    }
    const std::optional<Source> source = source_of(graph, data);
    if (!source || constants(graph, data) || has_codes(written_out(graph, weights))) continue;
    const Node* weight = first_weight(graph, weights);
    if (weight == nullptr) continue;
    const int64_t outputs = range_of(product(extents_of(own_axes(node, weights, data)))).min;
    layers.push_back({.node = id,
                      .data = data,
                      .source = source->element->tensor,
                      .key = key_for(node, weight->name),
                      .is_linear = is_linear,
                      .is_wide = is_linear && outputs >= outputs_of_a_wide_layer,
                      .suits_int4 = is_linear && terms % int4_block == 0,
                      .weights = outputs * terms.constant(),
                      .multiply_adds = multiply_adds});
  }
  return layers;
}

Graph lower_precision(const Graph& graph, const Lowering& lowering, const Target& target) {
  require(lowering.precision != Precision::automatic || lowering.recipe,
          "precision auto needs inputs to measure its error on");
  return lowering.precision == Precision::own ? graph : rewrite(graph, Lowerer(graph, lowering, target));
}

}  // namespace strop
