#include "import/onnx/call.h"

// Operators whose indices are tensors, and those that find indices.

namespace strop::onnx {
namespace {

using namespace ops;

/// What the tuples on the last axis of input 1 pick, after `batch` axes that it shares with input 0.
Selection by_tuples(const Call& c, int64_t batch) {
  const Value x = c.input(0);
  const Value tuples = c.input(1);
  const int64_t width = c.constant(tuples.size(-1));
  require(batch >= 0 && batch < tuples.rank() && width <= x.rank() - batch, "its indices do not suit {} axes",
          x.rank());
  const Value places = full(c.graph, {tuples.shape().begin(), tuples.shape().end() - 1}, index_value(0));
  std::vector<Value> indices;
  for (int axis = 0; axis < batch; ++axis) {
    unify(c.graph, x.size(axis), tuples.size(axis), "its batch sizes differ");
    indices.push_back(positions_along(places, axis));
  }
  for (int64_t i = 0; i < width; ++i) indices.push_back(select(tuples, -1, i));
  if (!indices.empty()) return indexed(x, 0, indices, Negative::counts_from_end);
  Shape shape = places.shape();
  shape.insert(shape.end(), x.shape().begin(), x.shape().end());
  return {x, shape, [x](const Index& i) { return x({i.end() - x.rank(), i.end()}); }};
}

Value scattered(const Call& c, const Selection& selection) {
  const std::string reduction = c.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (reduction == "mean") return scatter_mean(selection, c.input(2));
  return scatter(selection, op_named(reduction).value_or(Op::select), c.input(2));
}

Selection along_axis(const Call& c) {
  return indexed_along(c.input(0), c.axis(0), c.input(1), Negative::counts_from_end);
}

/// A vector over axis `along` of `rank` axes.
Value lying_along(Value vector, int along, int rank) { return per_channel(vector, rank - along + 1); }

Value written_to_cache(const Call& c) {
  const Value cache = c.input(0);
  const Value update = c.input(1, cache.rank());
  const int axis = c.axis(-2);
  Value places = positions_along(update, axis);
  if (c.has_input(2)) places = places + lying_along(c.input(2), 0, cache.rank());
  if (c.choice("mode", {"linear", "circular"}) == "circular")
    places = remainder(places, whole(cache, cache.size(axis)), Rounding::down);
  return scatter(indexed_along(cache, axis, places, Negative::is_error), Op::select, update);
}

Value one_hot(const Call& c) {
  const Sym depth = c.flow.read_size(c.input(1));
  Value classes = cast(c.input(0), DType::int64);
  if (c.opset >= 11) classes = where(less(classes, 0), classes + whole(classes, depth), classes);
  const int axis = resolve_axis("one_hot", c.integer("axis", -1), classes.rank() + 1);
  const Value is_hot =
      equal(unsqueeze(classes, {axis}), lying_along(counting(classes, depth), axis, classes.rank() + 1));
  return where(is_hot, select(c.input(2, 1), 0, 1), select(c.input(2), 0, 0));
}

Value reverse_sequence(const Call& c) {
  const Value x = c.input(0);
  const int64_t time = c.integer("time_axis", 0);
  const Value steps = positions_along(x, time);
  const Value lengths =
      lying_along(c.input(1), resolve_axis("reverse", c.integer("batch_axis", 1), x.rank()), x.rank());
  return take_along(x, time, where(less(steps, lengths), lengths - steps - 1, steps), Negative::is_error);
}

/// Input 0 and its axis, or else all its elements along axis 0.
std::pair<Value, int> along_or_flat(const Call& c) {
  if (c.attribute("axis") != nullptr) return {c.input(0), c.axis(0)};
  return {reshape(c.input(0), {product(c.input(0).shape())}), 0};
}

Value compressed(const Call& c) {
  const auto [x, axis] = along_or_flat(c);
  const Value mask = slice(cast(c.input(1, 1), DType::boolean), 0, 0, x.size(axis), 1);
  return take(x, axis, {true_positions(mask, c.size_reader())}, Negative::is_error);
}

Items unique(const Call& c) {
  const auto [x, axis] = along_or_flat(c);
  const Unique found =
      unique_rows(as_matrix(move_axis(x, axis, 0), 1), c.flag("sorted", true), NaNs::equal, c.size_reader());
  return {take(x, axis, {found.first}, Negative::is_error), found.first, found.inverse, found.counts};
}

Items top_k(const Call& c) {
  const Value x = c.input(0);
  const int axis = c.axis(-1);
  const Sym count = c.opset >= 10 ? c.flow.read_size(c.input(1)) : c.integer("k");
  const Value positions = sorted_positions(
      x, axis, count, c.flag("largest", true) ? Direction::descending : Direction::ascending);
  return {take_along(x, axis, positions, Negative::is_error), positions};
}

Translation position_of(Op extreme) {
  return [extreme](const Call& c) {
    const Value x = c.input(0);
    const int axis = c.axis(0);
    const KeepDims keep = c.flag("keepdims", true) ? KeepDims::yes : KeepDims::no;
    const Value first =
        extreme_position(extreme, c.flag("select_last_index") ? flip(x, {axis}) : x, axis, keep);
    c.graph.expect(max(x.size(axis) - 1, -product(first.shape())), "the axis is empty");
    return c.flag("select_last_index") ? whole(x, x.size(axis) - 1) - first : first;
  };
}

Value hard_maximum(const Call& c) {
  const int axis = c.axis(c.opset >= 13 ? -1 : 1);
  const Value x = c.opset >= 13 ? c.input(0) : as_matrix(c.input(0), axis);
  const int along = c.opset >= 13 ? axis : 1;
  return reshape(
      cast(equal(positions_along(x, along), extreme_position(Op::max, x, along, KeepDims::yes)), x.dtype()),
      c.input(0).shape());
}

Value slices_at(const Call& c) {
  const Value x = c.input(0);
  const Sym& size = x.size(c.axis(0));
  // Constants are folded before any call, and a branch that is never taken must not fail then.
  if (const auto folded = folded_scalar(c.input(1));
      folded && size.is_constant() && is_integer((*folded)->dtype)) {
    const int64_t index = (*folded)->value.integer;
    require<InputError>(index >= -size.constant() && index < size.constant(),
                        "index {} is out of range for size {}", index, size.constant());
  }
  return take(x, c.axis(0), {c.input(1)}, Negative::counts_from_end);
}

}  // namespace

void add_indexing(Table& t) {
  t["Gather"] = slices_at;
  t["GatherElements"] = [](const Call& c) { return gather(along_axis(c)); };
  t["GatherND"] = [](const Call& c) { return gather(by_tuples(c, c.integer("batch_dims", 0))); };
  t["Scatter"] = t["ScatterElements"] = [](const Call& c) { return scattered(c, along_axis(c)); };
  t["ScatterND"] = [](const Call& c) { return scattered(c, by_tuples(c, 0)); };
  t["TensorScatter"] = written_to_cache;
  t["OneHot"] = one_hot;
  t["ReverseSequence"] = reverse_sequence;
  t["NonZero"] = [](const Call& c) { return nonzero(c.input(0), c.size_reader()); };
  t["Compress"] = compressed;
  t["Unique"] = unique;
  t["TopK"] = top_k;
  t["ArgMax"] = position_of(Op::max);
  t["ArgMin"] = position_of(Op::min);
  t["Hardmax"] = hard_maximum;
}

}  // namespace strop::onnx
