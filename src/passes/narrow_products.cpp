#include "ir/bounds.h"
#include "ops/pointwise.h"
#include "passes/factors.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// Scales stay tensors and do not become literals, so that layers share their kernels and tuning records.

namespace strop {
namespace {

/// Up to here, float32 holds every integer.
constexpr double largest_exact_float = 1 << 24;

/// A factor as value × scale, of which the scale is the same for a whole sum. It is empty for none.
struct Scaled {
  Scalar value;
  Scalar scale{};
};

/// An empty factor stands for 1.
Scalar times(const Scalar& a, const Scalar& b) {
  if (!a) return b;
  return b ? a * b : a;
}

/// A scale that leaves the padding's guard must not depend on where the padding is.
bool can_leave(const Scalar& x, const std::vector<Sym>& conditions) {
  const auto is_used = [&](const Var& axis) { return uses(x, axis); };
  return std::ranges::none_of(conditions,
                              [&](const Sym& condition) { return any_variable(condition, is_used); });
}

Scaled split_scale(const Scalar& x, const std::vector<Var>& reduced) {
  if (pads_with_zeros(x)) {
    const auto [value, scale] = split_scale(x->operands[0], reduced);
    if (can_leave(scale, x->indices)) return {when(x->indices, value, x->operands[1]), scale};
  }
  for (int side = 0; side < 2 && x->op == Op::mul && is_float(x->dtype); ++side) {
    if (uses_any(x->operands[1 - side], reduced)) continue;
    const auto [value, scale] = split_scale(x->operands[side], reduced);
    return {value, times(scale, x->operands[1 - side])};
  }
  return {x};
}

/// An int32 as value - zero, of which the zero point is the same for a whole sum.
struct Offset {
  Scalar value;
  Scalar zero;
};

Offset split_zero(const Scalar& x, const std::vector<Var>& reduced) {
  if ((x->op != Op::add && x->op != Op::sub) || uses_any(x->operands[1], reduced))
    return {x, whole_number(0)};
  const auto [value, zero] = split_zero(x->operands[0], reduced);
  return {value, apply(x->op == Op::add ? Op::sub : Op::add, {zero, x->operands[1]})};
}

bool is_short_integer(const Scalar& x) { return fits(unwidened(x), DType::int16); }

/// Whether the elements are made from narrower ones.
bool is_widened(const Scalar& x, const std::vector<Var>& reduced) {
  return any_part(x, [&](const Scalar& part) {
    return part->dtype == DType::float32 && part->op == Op::cast && unwidened(part) != part &&
           uses_any(part, reduced);
  });
}

/// A factor that is computed on each call, and is a narrow tensor times a scale.
struct Data {
  Scalar factor;
  Source narrow;
  Scalar scale;
};

/// Rewrites one contraction.
class Narrower {
 public:
  Narrower(Graph& graph, Known& constants, Node node, const Target& target)
      : graph_(graph),
        constants_(constants),
        node_(std::move(node)),
        reduced_(reduce_axes_of(node_)),
        target_(target) {}

  int run() {
    Scalar left = node_.body->operands[0];
    Scalar right = node_.body->operands[1];
    if (constants_(graph_, left)) std::swap(left, right);
    const bool has_weights = constants_(graph_, right);
    const std::optional<Data> data = constants_(graph_, left) ? std::nullopt : data_in(left);
    if (target_.gpu && data && is_half_data(*data)) return sum_halves(*data, right);
    if (data && !has_weights && are_bfloat16_matrices(*data, right)) return sum_halves(*data, right);
    const Scaled weights =
        has_weights ? split_scale(written_out(graph_, right), reduced_) : other_data(right, left);
    if (data && weights.value && can_sum_integers(*data, weights.value))
      return scaled(sum_integers(*data, widen(unwidened(weights.value))), times(data->scale, weights.scale));
    if (!has_weights || !is_widened(weights.value, reduced_)) return graph_.add(node_);
    // The kernel of a matmul applies the scale of codes to each block's sum, if it sees one.
    if (reduced_.size() == 1 && weights.scale && is_short_integer(weights.value))
      return scaled(sum_of(left * (weights.value * prepared(weights.scale))), {});
    const bool are_bfloat16 = data && !data->scale && data->narrow.element->dtype == DType::bfloat16 &&
                              unwidened(weights.value)->dtype == DType::bfloat16;
    if (are_bfloat16 && target_.rates.bf16 > 1) left = as_floats(*data);
    return scaled(sum_of(left * weights.value), weights.scale);
  }

 private:
  /// Whether two factors that are no weights gain by being multiplied as bfloat16. Those of a batched matmul
  /// stay floats, since attention then fuses into one kernel.
  bool are_bfloat16_matrices(const Data& left, const Scalar& right) const {
    constexpr int64_t shortest_side = 32;
    const std::optional<Data> other = data_in(right);
    const auto is_bfloat16 = [&](const Data& x) {
      return is_half_data(x) && x.narrow.element->dtype == DType::bfloat16;
    };
    const auto is_long = [](const Sym& size) { return hint_of(size) >= shortest_side; };
    return target_.rates.bf16 > 1 && other && is_bfloat16(left) && is_bfloat16(*other) && node_.rank() == 2 &&
           std::ranges::all_of(node_.shape, is_long);
  }

  /// For that, and for a GPU, whose staging widens each element once or hands it to tensor cores.
  int sum_halves(const Data& data, Scalar right) {
    const bool has_weights = constants_(graph_, right);
    const Scalar left = as_floats(data);
    const std::optional<Data> other = has_weights ? std::nullopt : data_in(right);
    if (other && is_half_data(*other)) right = as_floats(*other);
    const Scaled factor = has_weights ? split_scale(written_out(graph_, right), reduced_) : Scaled{right};
    return scaled(sum_of(left * factor.value), factor.scale);
  }

  /// Nothing unless the factor reads a map that only widens and scales a narrow tensor.
  std::optional<Data> data_in(const Scalar& factor) const {
    const std::optional<Source> source = source_of(graph_, factor);
    if (!source || !graph_.nodes[source->element->tensor].is_map()) return std::nullopt;
    const Node& wide = graph_.nodes[source->element->tensor];
    const auto [value, scale] = split_scale(body_at(graph_, source->element), reduced_);
    const Scalar element = unwidened(value);
    const bool is_whole_tensor =
        is_plain_load(element) && graph_.nodes[element->tensor].shape == wide.shape &&
        element->indices == source->element->indices &&
        std::ranges::any_of(loads_in(wide.body), [&](const Scalar& access) {
          return access->tensor == element->tensor && is_identity(graph_, access, wide);
        });
    if (!is_whole_tensor || size_of(element->dtype) > 2 || !can_leave(scale, source->conditions))
      return std::nullopt;
    return Data{factor, {element, source->conditions}, scale};
  }

  bool is_half_data(const Data& data) const {
    return !data.scale && is_half(data.narrow.element->dtype) && node_.dtype == DType::float32;
  }

  /// The codes and scale of a B operand that is no weight, or nothing. Those of a batched matmul stay
  /// floats, since attention then fuses into one kernel.
  Scaled other_data(const Scalar& right, const Scalar& left) const {
    const auto is_shared = [&](const Var& axis) { return uses(left, axis) && uses(right, axis); };
    const std::optional<Data> data = data_in(right);
    if (!data || (is_float(node_.dtype) && std::ranges::any_of(axes_of(node_), is_shared))) return {};
    const Scalar codes = codes_of(*data);
    return {when(data->narrow.conditions, codes, literal(codes->dtype, 0.0)), data->scale};
  }

  /// The narrow element, as the bytes less their zero point if that is what it is.
  Scalar codes_of(const Data& data) const {
    const Scalar& element = data.narrow.element;
    if (element->dtype != DType::int16 || !graph_.nodes[element->tensor].is_map()) return widen(element);
    const Scalar body = widen(body_at(graph_, element));
    const Scalar bytes = unwidened(split_zero(body, reduced_).value);
    const bool is_centred = is_plain_load(bytes) && size_of(bytes->dtype) == 1;
    return is_centred ? body : widen(element);
  }

  double largest_sum(const Data& data, const Scalar& weights) const {
    return static_cast<double>(magnitude_of(bounds_of(codes_of(data)))) *
           static_cast<double>(magnitude_of(bounds_of(unwidened(weights)))) *
           static_cast<double>(range_of(product(node_.reduced)).max);
  }

  /// If the model sums floats, which never wrap, the sum of integers must be sure to fit.
  bool can_sum_integers(const Data& data, const Scalar& weights) const {
    return is_short_integer(data.narrow.element) && is_short_integer(weights) &&
           (is_integer(node_.dtype) || largest_sum(data, weights) <= INT32_MAX);
  }

  /// The factor as `dtype`, reading `source` and padded with zeros or with `fill`.
  Scalar reading(const Data& data, int source, DType dtype, const Scalar& fill = {}) {
    const DType narrow = graph_.nodes[source].dtype;
    return cast(redirected(graph_, data.factor, source, fill ? cast(fill, narrow) : literal(narrow, 0.0)),
                dtype);
  }

  /// The factor, reading its narrow tensor and widening each element.
  Scalar as_floats(const Data& data) { return reading(data, data.narrow.element->tensor, DType::float32); }

  /// Adds the contraction with another body, and returns the load of it.
  Scalar sum_of(const Scalar& term) {
    Node sum = node_;
    sum.body = term;
    return load(graph_.add(std::move(sum)), term->dtype, as_indices(axes_of(node_)));
  }

  Scalar sum_integers(const Data& data, const Scalar& weights) {
    const std::optional<Offset> signed_weights = signed_bytes(weights);
    const bool has_small_weights =
        signed_weights && is_mostly_int7(signed_weights->value) && gains_from_int7(node_, target_);
    const std::optional<Offset> bytes =
        target_.rates.int8 > target_.rates.int16 || has_small_weights ? unsigned_bytes(data) : std::nullopt;
    const int codes = data.narrow.element->tensor;
    if (!has_own_axis(node_, weights, data.factor) && largest_sum(data, weights) <= largest_exact_float) {
      // No instruction for integers suits a depthwise filter, and floats hold its sums exactly.
      const int source = bytes && is_zero(bytes->zero) ? bytes->value->tensor : codes;
      return sum_of(reading(data, source, DType::float32) * cast(weights, DType::float32));
    }
    if (bytes && signed_weights)
      return sum_bytes(data, target_.has_sdot ? with_sign(*bytes) : *bytes, *signed_weights);
    return sum_of(reading(data, ops::cast({&graph_, codes}, DType::int16).id, DType::int32) * weights);
  }

  bool is_mostly_int7(const Scalar& weights) const {
    const Scalar codes = unwidened(weights);
    return is_int7(weights) || (is_plain_load(codes) && graph_.nodes[codes->tensor].is_mostly_int7);
  }

  /// The data as a whole tensor of uint8 less a zero point, if that is what it is.
  std::optional<Offset> unsigned_bytes(const Data& data) const {
    const auto [value, zero] = split_zero(codes_of(data), reduced_);
    const Scalar element = unwidened(value);
    const Node& centred = graph_.nodes[data.narrow.element->tensor];
    const auto is_whole_tensor = [&](const Scalar& access) {
      return access->tensor != element->tensor || is_identity(graph_, access, centred);
    };
    const bool can_pad = data.narrow.conditions.empty() || (!uses_any(zero, axes_of(node_)) && is_byte(zero));
    if (element->dtype != DType::uint8 || !can_pad ||
        !std::ranges::all_of(loads_in(centred.body), is_whole_tensor))
      return std::nullopt;
    return Offset{element, zero};
  }

  /// The same data as a tensor of int8, since sdot takes two signed factors.
  Offset with_sign(const Offset& bytes) {
    const Scalar shift = whole_number(INT8_MIN);
    const auto shifted = [&](const Scalar& x) { return cast(widen(x) + shift, DType::int8); };
    Node node{.shape = graph_.nodes[bytes.value->tensor].shape};
    node.body = shifted(load(bytes.value->tensor, DType::uint8, as_indices(axes_of(node))));
    return {load(graph_.add(std::move(node)), DType::int8, bytes.value->indices), bytes.zero + shift};
  }

  static bool is_byte(const Scalar& x) { return fits(x, DType::uint8); }

  /// The weights as int8 less a zero point, if they fit.
  std::optional<Offset> signed_bytes(const Scalar& weights) const {
    if (fits(weights, DType::int8)) return Offset{weights, whole_number(0)};
    const auto [value, zero] = split_zero(weights, reduced_);
    const Scalar shift = whole_number(is_byte(value) ? INT8_MIN : 0);
    return fits(value + shift, DType::int8) ? std::optional(Offset{value + shift, zero + shift})
                                            : std::nullopt;
  }

  /// Σ (x - a)(w - b) = Σ x w - a Σ (w - b) - b Σ x, where x is padded with a.
  Scalar sum_bytes(const Data& data, const Offset& bytes, const Offset& weights) {
    const auto total = [&](const Scalar& term) {
      return add_along_used_axes(
          graph_, {.kind = NodeKind::reduce, .shape = node_.shape, .reduced = node_.reduced, .body = term});
    };
    const Scalar x = reading(data, bytes.value->tensor, DType::int32, bytes.zero);
    std::vector<Scalar> corrections;
    if (!is_zero(bytes.zero))
      corrections.push_back(prepared(bytes.zero * total(weights.value - weights.zero)));
    if (!is_zero(weights.zero)) corrections.push_back(prepared(weights.zero) * total(x));
    Scalar sum = sum_of(x * weights.value);
    for (const Scalar& correction : corrections) sum = sum - correction;
    return sum;
  }

  /// Computed once, if it is constant.
  Scalar prepared(const Scalar& x) { return constants_(graph_, x) ? hoisted(graph_, node_, x) : x; }

  /// Adds the node that stands for the old contraction.
  int scaled(const Scalar& sum, const Scalar& scale) {
    const Scalar body = times(cast(sum, node_.dtype), scale ? prepared(scale) : scale);
    return graph_.add({.shape = node_.shape, .body = body, .name = node_.name, .layers = node_.layers});
  }

  Graph& graph_;
  Known& constants_;
  Node node_;
  std::vector<Var> reduced_;
  const Target& target_;
};

}  // namespace

Graph narrow_products(const Graph& graph, const Target& target) {
  Known constants;
  return rewrite(graph, [&](Graph& result, int /*id*/, Node node) {
    if (node.kind != NodeKind::contract) return result.add(std::move(node));
    result.origin = node.name;
    const int id = Narrower(result, constants, std::move(node), target).run();
    result.origin.clear();
    return id;
  });
}

}  // namespace strop
