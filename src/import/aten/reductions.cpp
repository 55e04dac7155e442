#include "import/aten/table.h"

namespace strop::aten {
namespace {

using namespace ops;

std::vector<int64_t> reduced_axes(const Call& c) {
  const std::vector<int64_t> axes = c.integers("dim");
  return axes.empty() ? all_axes(c.tensor("self")) : axes;
}

KeepDims keep_dims(const Call& c) { return c.flag("keepdim") ? KeepDims::yes : KeepDims::no; }

Translation reduction(Op combine) {
  return [combine](const Call& c) {
    return reduce(combine, c.rounded_operand("self"), reduced_axes(c), keep_dims(c));
  };
}

/// Unlike the others, these take an empty list for no axes at all.
Translation quantifier(Op combine) {
  return [combine](const Call& c) {
    const Value truths = c.operand("self", DType::boolean);
    return cast(reduce(combine, truths, c.has("dim") ? c.integers("dim") : all_axes(truths), keep_dims(c)),
                c.result.dtype);
  };
}

Values variance_and_mean(const Call& c) {
  const Value x = c.wide("self");
  const auto [centre, spread] = moments(x, reduced_axes(c), c.optional_real("correction").value_or(1));
  if (keep_dims(c) == KeepDims::yes) return std::vector{spread, centre};
  return std::vector{squeeze(spread, reduced_axes(c)), squeeze(centre, reduced_axes(c))};
}

/// The operand and its axis. Without one, it is all of the tensor in a row.
std::pair<Value, int64_t> rows_of(const Call& c) {
  if (c.has("dim")) return {c.with_axis("self"), c.integer("dim")};
  return {reshape(c.tensor("self"), {product(c.tensor("self").shape())}), 0};
}

/// The elements at `positions`, and the positions.
Values picked(const Call& c, Value x, int64_t axis, Value positions) {
  return std::vector{reshape(take_along(x, axis, positions, Negative::is_error), c.result.shape),
                     reshape(positions, c.result.shape)};
}

Values sorted(const Call& c) {
  const auto [x, axis] = rows_of(c);
  const Sym count = c.has("k") ? c.size("k") : x.size(resolve_axis("sort", axis, x.rank()));
  const bool descending = c.flag("descending") || c.flag("largest");
  return picked(c, x, axis,
                sorted_positions(x, axis, count, descending ? Direction::descending : Direction::ascending));
}

Translation median(bool skip_nan) {
  return [skip_nan](const Call& c) {
    const auto [x, axis] = rows_of(c);
    return picked(c, x, axis, median_position(x, axis, skip_nan));
  };
}

Translation running(Op combine) {
  return [combine](const Call& c) {
    return scan(combine, cast(c.with_axis("self"), c.result.dtype), c.integer("dim"));
  };
}

void add_extremes(Table& t, Op extreme) {
  const std::string name(name_of(extreme));
  const auto value = [extreme](const Call& c) {
    const Value x = c.with_axis("self");
    for (const int64_t axis : reduced_axes(c))
      c.graph.expect(x.size(resolve_axis("reduce", axis, x.rank())) - 1,
                     "there are no elements to choose from");
    return reduce(extreme, c.tensor("self"), reduced_axes(c), keep_dims(c));
  };
  add(t, {"a" + name + ".default", name + ".default"}, value);
  const auto position = [extreme](const Call& c) {
    const auto [x, axis] = rows_of(c);
    return reshape(extreme_position(extreme, x, axis, KeepDims::yes), c.result.shape);
  };
  add(t, {"arg" + name + ".default"}, position);
  add(t, {name + ".dim"}, [=](const Call& c) { return std::vector{value(c), position(c)}; });
  add(t, {"cum" + name + ".default"}, [extreme](const Call& c) {
    const auto [x, axis] = rows_of(c);
    return std::vector{scan(extreme, x, axis), running_extreme_position(extreme, x, axis)};
  });
}

/// Of `count` rows, how many pairs those before this one start.
Sym pairs_before(const Sym& row, const Sym& count) { return row * (2 * count - 1 - row) / 2; }

/// The pairs above the diagonal, row by row.
Value pairwise_distances(const Call& c) {
  const Value x = c.wide("self");
  const Sym& count = x.size(0);
  const Value starts =
      map(c.graph, {count}, [&](const Index& i) { return index_value(pairs_before(i[0], count)); });
  const Value pairs = range(c.graph, 0, c.result.shape.at(0), 1);
  const Value first = insertion_position(starts, pairs, Side::right) + -1;
  const Value second = pairs - take(starts, 0, {first}, Negative::is_error) + first + 1;
  return vector_norm(take(x, 0, {first}, Negative::is_error) - take(x, 0, {second}, Negative::is_error),
                     c.real("p"));
}

/// The gradient of the first rows, given that of the matrix of their distances to the second.
Value distance_gradient(Value gradient, Value first, Value second, Value distances, double p) {
  const Value derivatives =
      vector_norm_derivative(unsqueeze(first, {-2}) - unsqueeze(second, {-3}), unsqueeze(distances, {-1}), p);
  return reduce(Op::add, unsqueeze(gradient, {-1}) * derivatives, {-2}, KeepDims::no);
}

/// PyTorch 2.13 has the shorter name.
Value gradient_of_distances(const Call& c) { return c.wide(c.has("grad") ? "grad" : "grad_output"); }

Value pairwise_gradient(const Call& c) {
  const Value x = c.wide("self");
  const Sym& count = x.size(0);
  const auto as_square = [&](Value pairs) {
    return map(c.graph, {count, count}, [&](const Index& i) {
      const Sym gap = max(i[0] - i[1], i[1] - i[0]) - 1;
      return when({gap}, pairs({pairs_before(min(i[0], i[1]), count) + gap}), literal(x.dtype(), 0.0));
    });
  };
  return distance_gradient(as_square(gradient_of_distances(c)), x, x, as_square(c.wide("pdist")),
                           c.real("p"));
}

}  // namespace

void add_reductions(Table& t) {
  add(t, {"sum.default", "sum.dim_IntList"}, reduction(Op::add));
  add(t, {"prod.default", "prod.dim_int"}, reduction(Op::mul));
  add(t, {"any.default", "any.dim", "any.dims"}, quantifier(Op::max));
  add(t, {"all.default", "all.dim", "all.dims"}, quantifier(Op::min));
  add(t, {"mean.default", "mean.dim"}, [](const Call& c) {
    return mean(c.operand("self", widened(c.result.dtype)), reduced_axes(c), keep_dims(c));
  });
  add(t, {"var.correction", "var_mean.correction"}, variance_and_mean);
  add_extremes(t, Op::min);
  add_extremes(t, Op::max);
  add(t, {"cumsum.default"}, running(Op::add));
  add(t, {"cumprod.default"}, running(Op::mul));
  add(t, {"logcumsumexp.default"}, running(Op::log_add_exp));
  add(t, {"sort.default", "sort.stable", "topk.default"}, sorted);
  add(t, {"kthvalue.default"}, [](const Call& c) {
    const auto [x, axis] = rows_of(c);
    return picked(
        c, x, axis,
        slice(sorted_positions(x, axis, c.size("k"), Direction::ascending), axis, -1, INT64_MAX, 1));
  });
  add(t, {"median.default", "median.dim"}, median(false));
  add(t, {"nanmedian.default", "nanmedian.dim"}, median(true));
  add(t, {"histc.default"}, [](const Call& c) {
    const Value x = c.tensor("self");
    // Eager counts in that type, so each of its threads stops at 256 or 2048.
    require<Unsupported>(!is_half(x.dtype()), "counting in {} is not implemented", name_of(x.dtype()));
    return cast(histogram(x, c.size("bins"), c.real("min"), c.real("max")), x.dtype());
  });
  add(t, {"_softmax.default"},
      [](const Call& c) { return softmax(c.rounded_operand("self"), c.integer("dim"), MaskedRow::nan); });
  add(t, {"_safe_softmax.default"},
      [](const Call& c) { return softmax(c.rounded_operand("self"), c.integer("dim"), MaskedRow::zeros); });
  add(t, {"_log_softmax.default"},
      [](const Call& c) { return log_softmax(c.rounded_operand("self"), c.integer("dim")); });
  add(t, {"_cdist_forward.default"}, [](const Call& c) {
    return vector_norm(unsqueeze(c.wide("x1"), {-2}) - unsqueeze(c.wide("x2"), {-3}), c.real("p"));
  });
  add(t, {"_pdist_forward.default"}, pairwise_distances);
  add(t, {"_cdist_backward.default"}, [](const Call& c) {
    if (contains(c.tensor("cdist").shape(), 0))
      return full(c.graph, c.result.shape, literal(c.result.dtype, 0.0));
    return distance_gradient(gradient_of_distances(c), c.wide("x1"), c.wide("x2"), c.wide("cdist"),
                             c.real("p"));
  });
  add(t, {"_pdist_backward.default"}, pairwise_gradient);
}

}  // namespace strop::aten
