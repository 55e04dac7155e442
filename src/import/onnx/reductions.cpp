#include "import/onnx/call.h"

// Reductions, running sums, softmax and losses.

namespace strop::onnx {
namespace {

using namespace ops;

using Reducer = std::function<Value(Value, const Integers&, KeepDims)>;

Translation reduction(const Reducer& reducer) {
  return in_float32([reducer](const Call& c) {
    Integers axes = c.integers("axes", 1).value_or(Integers());
    if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = all_axes(c.input(0));
    return cast(reducer(c.input(0), axes, c.flag("keepdims", true) ? KeepDims::yes : KeepDims::no),
                c.input(0).dtype());
  });
}

Value unchanged(Value x) { return x; }
Value squared(Value x) { return x * x; }
Value as_real(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::float64); }

Translation reduction(Op combine, Value (*before)(Value) = unchanged, Value (*after)(Value) = unchanged) {
  return reduction([=](Value x, const Integers& axes, KeepDims keep) {
    return after(reduce(combine, before(x), axes, keep));
  });
}

Translation running(Op combine) {
  return [combine](const Call& c) {
    const Value x = c.input(0);
    const int axis = resolve_axis("scan", c.number(cast(c.input(1), DType::int64)).integer, x.rank());
    const auto oriented = [&](Value y) { return c.flag("reverse") ? flip(y, {axis}) : y; };
    Shape before(x.rank());
    Shape after(x.rank());
    before[axis] = c.flag("exclusive") ? 1 : 0;
    after[axis] = -before[axis];
    return oriented(scan(combine, pad(oriented(x), before, after, identity_of(combine, x.dtype())), axis));
  };
}

/// Before opset 13, the softmaxes work on all the axes from `axis` on, as one.
Translation along_rows(Value (*function)(Value, int64_t)) {
  return in_float32([function](const Call& c) {
    const Value x = c.input(0);
    const int axis = c.axis(c.opset >= 13 ? -1 : 1);
    if (c.opset >= 13 || axis == x.rank() - 1) return function(x, axis);
    return reshape(function(as_matrix(x, axis), 1), x.shape());
  });
}

/// Unlike PyTorch, the standard asks for the logarithm of a probability near 1 in full precision.
Value log_probabilities(Value x, int64_t axis) {
  const Value shifted = x - reduce(Op::max, x, {axis}, KeepDims::yes);
  return shifted - log_sum_exp(shifted, {axis}, KeepDims::yes);
}

/// The same holds where a model spells out log(sum(exp(x))).
Items logarithm(const Call& c) {
  std::optional<Call> sum = c.producer(0, "ReduceSum");
  const std::optional<Call> terms = sum ? sum->producer(0, "Exp") : std::nullopt;
  if (!sum || !terms) return log(c.input(0));
  sum->inputs[0] = terms->input(0);
  return translations().at("ReduceLogSumExp")(*sum);
}

Value negative_likelihood(const Call& c, Value logarithms) {
  const Value targets = cast(c.input(1), DType::int64);
  const Value counts = c.attribute("ignore_index") != nullptr
                           ? logical_not(equal(targets, whole(targets, c.integer("ignore_index"))))
                           : full(c.graph, targets.shape(), literal(DType::boolean, 1.0));
  const Value classes = where(counts, targets, 0);
  const Value picked = squeeze(take_along(logarithms, 1, unsqueeze(classes, {1}), Negative::is_error), {1});
  const Value weights = where(
      counts, c.has_input(2) ? take(c.input(2, 1), 0, {classes}, Negative::is_error) : number_like(picked, 1),
      0);
  const Value losses = where(counts, -picked * weights, 0);
  const std::string how = c.choice("reduction", {"mean", "sum", "none"});
  if (how == "none") return losses;
  const Value total = reduce(Op::add, losses, all_axes(losses), KeepDims::no);
  return how == "sum" ? total : total / reduce(Op::add, weights, all_axes(weights), KeepDims::no);
}

}  // namespace

void add_reductions(Table& t) {
  t["ReduceSum"] = reduction(Op::add);
  t["ReduceProd"] = reduction(Op::mul);
  t["ReduceMax"] = reduction(Op::max);
  t["ReduceMin"] = reduction(Op::min);
  t["ReduceMean"] = reduction(mean);
  t["ReduceL1"] = reduction(Op::add, ops::abs);
  t["ReduceL2"] = reduction(Op::add, [](Value x) { return squared(as_real(x)); }, ops::sqrt);
  t["ReduceSumSquare"] = reduction(Op::add, squared);
  t["ReduceLogSum"] = reduction(Op::add, as_real, ops::log);
  t["ReduceLogSumExp"] = reduction(
      [](Value x, const Integers& axes, KeepDims keep) { return log_sum_exp(as_real(x), axes, keep); });
  t["Log"] = logarithm;
  t["CumSum"] = running(Op::add);
  t["CumProd"] = running(Op::mul);
  t["LogCumSumExp"] = [](const Call& c) { return scan(Op::log_add_exp, c.input(0), c.axis(0)); };
  t["Softmax"] = along_rows([](Value x, int64_t axis) { return softmax(x, axis, MaskedRow::nan); });
  t["LogSoftmax"] = along_rows(log_probabilities);
  t["NegativeLogLikelihoodLoss"] =
      in_float32([](const Call& c) { return negative_likelihood(c, c.input(0)); });
  t["SoftmaxCrossEntropyLoss"] = in_float32([](const Call& c) {
    const Value logarithms = log_probabilities(c.input(0), 1);
    return Items{negative_likelihood(c, logarithms), logarithms};
  });
}

}  // namespace strop::onnx
