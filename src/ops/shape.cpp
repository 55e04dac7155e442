#include "ops/shape.h"

#include "base/text.h"
#include "ops/pointwise.h"
#include "sym/complexity.h"

namespace strop::ops {
namespace {

/// `shape` with its -1 filled in, and checked to hold all of x.
Shape with_inferred_size(Value x, Shape shape) {
  Graph& graph = *x.graph;
  const std::string complaint =
      fmt::format("reshape: {} does not fit {}", graph.describe(x.shape()), graph.describe(shape));
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    require(!contains(shape, -1) && !contains(shape, 0), "{}", complaint);
    // Cancelling equal sizes first keeps the quotient simple when they are symbolic.
    Shape have = x.shape();
    Sym divisor = 1;
    for (const Sym& size : shape) {
      if (const auto same = std::ranges::find(have, size); same != have.end()) {
        have.erase(same);
      } else {
        divisor = divisor * size;
      }
    }
    *open = product(have) / divisor;
  }
  for (const Sym& size : shape) graph.expect(size, complaint);
  unify(graph, product(shape), product(x.shape()), complaint);
  return shape;
}

/// A position that may count from the end, as one that counts from the front.
Sym from_front(const Sym& position, const Sym& size) {
  if (never_negative(position)) return position;
  return position + size * (never_negative(-1 - position) ? 1 : min(max(-position, 0), 1));
}

/// Models write "to the end" as ±2^63, which would overflow. Anything from here on counts as that.
constexpr int64_t beyond_any_size = int64_t{1} << 48;

/// A slice's start or stop as a count of the elements before it, in the direction of the step. It is not
/// clipped.
Sym elements_before(const Sym& position, const Sym& size, int64_t step) {
  if (position.is_constant() &&
      (position.constant() >= beyond_any_size || position.constant() <= -beyond_any_size))
    return (position.constant() > 0) == (step > 0) ? size : 0;
  return step > 0 ? from_front(position, size) : size - 1 - from_front(position, size);
}

Shape padded_shape(Value x, const Shape& before, const Shape& after) {
  require(length(before) == x.rank() && length(after) == x.rank(),
          "pad: it needs two counts for each of {} axes", x.rank());
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = shape[axis] + before[axis] + after[axis];
    x.graph->expect(shape[axis], "pad: it removes more than there is");
  }
  return shape;
}

}  // namespace

Value reshape(Value x, Shape shape) {
  shape = with_inferred_size(x, std::move(shape));
  if (shape == x.shape()) return x;
  return map(*x.graph, shape, [&](const Index& i) {
    // Axes are regrouped in the shortest runs with equal products, so that an unchanged one keeps its index.
    Index source;
    Index run;
    Shape from;
    Shape to;
    size_t next = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      run.push_back(i[axis]);
      to.push_back(shape[axis]);
      from.clear();
      const bool last = axis + 1 == shape.size();
      for (size_t end = next; end < x.shape().size() && (last || product(from) != product(to)); ++end) {
        from.push_back(x.shape()[end]);
      }
      if (!last && product(from) != product(to)) continue;
      std::ranges::copy(unflatten(flatten(run, to), from), std::back_inserter(source));
      next += from.size();
      run.clear();
      to.clear();
    }
    source.resize(x.rank());
    return x(source);
  });
}

Value permute(Value x, const std::vector<int64_t>& order) {
  std::vector<int> axes;
  Shape shape;
  for (const int64_t axis : order)
    shape.push_back(x.size(axes.emplace_back(resolve_axis("permute", axis, x.rank()))));
  require(is_axis_order(axes, x.rank()), "permute: {} is not an order of {} axes", bracketed(order),
          x.rank());
  return map(*x.graph, shape, [&](const Index& i) {
    Index source(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) source[axes[axis]] = i[axis];
    return x(source);
  });
}

Value transpose(Value x, int64_t first, int64_t second) {
  if (x.rank() == 0) return x;
  std::vector<int64_t> order = all_axes(x);
  std::swap(order[resolve_axis("transpose", first, x.rank())],
            order[resolve_axis("transpose", second, x.rank())]);
  return permute(x, order);
}

Value move_axis(Value x, int64_t from, int64_t to) {
  std::vector<int64_t> order = all_axes(x);
  const int moved = resolve_axis("transpose", from, x.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + resolve_axis("transpose", to, x.rank()), moved);
  return permute(x, order);
}

Value as_matrix(Value x, int64_t axis) {
  const auto middle = x.shape().begin() + (axis == x.rank() ? axis : resolve_axis("flatten", axis, x.rank()));
  return reshape(x, {product({x.shape().begin(), middle}), product({middle, x.shape().end()})});
}

Value stored_row_major(Value x) {
  const Value copy = map(*x.graph, x.shape(), x);
  x.graph->nodes[copy.id].is_row_major = true;
  return copy;
}

Value expand(Value x, const Shape& shape) {
  return map(*x.graph, broadcast_shapes(*x.graph, "expand", shape, x.shape()),
             [&](const Index& i) { return x(broadcast_index(x.shape(), i)); });
}

Value unsqueeze(Value x, const std::vector<int64_t>& axes) {
  const int rank = x.rank() + length(axes);
  std::vector<int> added;
  added.reserve(axes.size());
  for (const int64_t axis : axes) added.push_back(resolve_axis("unsqueeze", axis, rank));
  std::ranges::sort(added);
  require(std::ranges::adjacent_find(added) == added.end(), "unsqueeze: {} repeats an axis", bracketed(axes));
  Shape shape = x.shape();
  for (const int axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze(Value x, const std::vector<int64_t>& axes) {
  if (x.rank() == 0) return x;
  std::vector<bool> named(x.rank());
  for (const int64_t axis : axes) named[resolve_axis("squeeze", axis, x.rank())] = true;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!named[axis] || x.size(axis) != 1) shape.push_back(x.size(axis));
  }
  return reshape(x, shape);
}

std::vector<int64_t> all_axes(Value x) {
  const std::vector<int> axes = first_integers(x.rank());
  return {axes.begin(), axes.end()};
}

Value slice(Value x, int64_t axis, const Sym& start, const Sym& stop, int64_t step) {
  require(step != 0, "slice: the step is 0");
  step = std::clamp(step, -beyond_any_size, beyond_any_size);
  const int along = resolve_axis("slice", axis, x.rank());
  const Sym size = x.size(along);
  const Sym skipped = elements_before(start, size, step);
  const Sym end = elements_before(stop, size, step);
  // min(end, size) - max(skipped, 0), in a form that has `size` only once for most constant bounds.
  const Sym span = min(min(end - skipped, size - skipped), min(end, size));
  Shape shape = x.shape();
  shape[along] = with_one_clamp(max(ceil_div(span, std::abs(step)), 0));
  const Sym first = with_one_clamp(max(skipped, 0));
  const bool has_steps = range_of(shape[along]).max > 1;
  return map(*x.graph, shape, [&](Index i) {
    const Sym passed = has_steps ? first + i[along] * std::abs(step) : first;
    i[along] = step > 0 ? passed : size - 1 - passed;
    return x(i);
  });
}

Value select(Value x, int64_t axis, const Sym& index) {
  Graph& graph = *x.graph;
  const int along = resolve_axis("select", axis, x.rank());
  const Sym position = from_front(index, x.size(along));
  graph.expect(min(position, x.size(along) - 1 - position),
               fmt::format("index {} is out of range for size {}", graph.describe(index),
                           graph.describe(x.size(along))));
  Shape shape = x.shape();
  shape.erase(shape.begin() + along);
  return map(graph, shape, [&](Index i) {
    i.insert(i.begin() + along, position);
    return x(i);
  });
}

std::vector<Value> split(Value x, int64_t axis, const Shape& sizes) {
  std::vector<Value> parts;
  Sym start = 0;
  for (const Sym& size : sizes) {
    x.graph->expect(size, "split: a part has a negative size");
    parts.push_back(slice(x, axis, start, start + size, 1));
    start = start + size;
  }
  unify(*x.graph, start, x.size(resolve_axis("split", axis, x.rank())),
        fmt::format("split: {} do not add up to the size of the axis", x.graph->describe(sizes)));
  return parts;
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  require(!parts.empty(), "concat: there is nothing to join");
  Graph& graph = *parts[0].graph;
  const int along = resolve_axis("concat", axis, parts[0].rank());
  Shape shape = parts[0].shape();
  shape[along] = 0;
  for (const Value part : parts) {
    const std::string complaint = fmt::format("concat: shapes {} and {} do not match",
                                              graph.describe(parts[0].shape()), graph.describe(part.shape()));
    require(part.rank() == length(shape), "{}", complaint);
    for (int i = 0; i < part.rank(); ++i) {
      shape[i] = i == along ? shape[i] + part.size(i) : unify(graph, shape[i], part.size(i), complaint);
    }
  }
  return map(graph, shape, [&](const Index& i) { return joined_element(parts, along, i); });
}

Value stack(std::vector<Value> parts, int64_t axis) {
  for (Value& part : parts) part = unsqueeze(part, {axis});
  return concat(parts, axis);
}

Scalar joined_element(const std::vector<Value>& parts, int axis, Index index) {
  Scalar element = literal(parts[0].dtype(), 0.0);
  for (const Value part : parts) {
    if (part.size(axis) == 0) continue;
    element = when({index[axis], part.size(axis) - 1 - index[axis]}, part(index), element);
    index[axis] = index[axis] - part.size(axis);
  }
  return element;
}

Value pad(Value x, const Shape& before, const Shape& after, const Scalar& fill) {
  return map(*x.graph, padded_shape(x, before, after), [&](Index i) {
    std::vector<Sym> inside;
    for (int axis = 0; axis < x.rank(); ++axis) {
      i[axis] = i[axis] - before[axis];
      inside.insert(inside.end(), {i[axis], x.size(axis) - 1 - i[axis]});
    }
    return when(inside, x(i), fill);
  });
}

Value pad(Value x, const Shape& before, const Shape& after, Border border) {
  return map(*x.graph, padded_shape(x, before, after), [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (before[axis] == 0 && after[axis] == 0) continue;
      const Sym last = x.size(axis) - 1;
      const Sym at = i[axis] - before[axis];
      const Sym room = last - max(before[axis], after[axis]);
      x.graph->expect(last, "pad: the axis is empty");
      if (border != Border::reflect) {
        i[axis] = border == Border::wrap ? at % x.size(axis) : min(max(at, 0), last);
      } else if (never_negative(-1 - room)) {  // the padding is longer than the axis, and reflects to and fro
        const Sym phase = at % max(2 * last, 1);
        i[axis] = min(phase, 2 * last - phase);
      } else {
        x.graph->expect(room, "pad: the axis is too short");
        i[axis] = min(max(at, -at), 2 * last - at);
      }
    }
    return x(i);
  });
}

Value flip(Value x, const std::vector<int64_t>& axes) {
  if (x.rank() == 0) return x;
  for (const int64_t axis : axes) x = slice(x, axis, -1, INT64_MIN, -1);
  return x;
}

Value tile(Value x, const Shape& shape) {
  return map(*x.graph, shape, [&](const Index& i) {
    Index source(i.end() - x.rank(), i.end());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis) != 0) source[axis] = source[axis] % x.size(axis);
    }
    return x(source);
  });
}

Value repeat_each(Value x, int axis, const Sym& count) {
  Shape shape = x.shape();
  shape.at(axis) = shape.at(axis) * count;
  return map(*x.graph, shape, [&](Index i) {
    i[axis] = i[axis] / count;
    return x(i);
  });
}

Value diagonal(Value x, int64_t offset, int64_t first, int64_t second) {
  const int row = resolve_axis("diagonal", first, x.rank());
  const int column = resolve_axis("diagonal", second, x.rank());
  const int64_t down = std::max<int64_t>(-offset, 0);
  const int64_t right = std::max<int64_t>(offset, 0);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != row && axis != column) shape.push_back(x.size(axis));
  }
  shape.push_back(max(min(x.size(row) - down, x.size(column) - right), 0));
  return map(*x.graph, shape, [&](const Index& i) {
    Index source;
    auto next = i.begin();
    for (int axis = 0; axis < x.rank(); ++axis) {
      source.push_back(axis != row && axis != column ? *next++ : i.back() + (axis == row ? down : right));
    }
    return x(source);
  });
}

Value windows(Value x, int64_t axis, const Sym& size, const Sym& step) {
  const int along = resolve_axis("unfold", axis, x.rank());
  x.graph->expect(min(x.size(along) - size, step - 1), "unfold: the windows do not fit");
  Shape shape = x.shape();
  shape[along] = (x.size(along) - size) / step + 1;
  shape.push_back(size);
  return map(*x.graph, shape, [&](Index i) {
    i[along] = i[along] * step + i.back();
    i.pop_back();
    return x(i);
  });
}

Value with_slice(Value x, Value part, int64_t axis, const Sym& start, int64_t step) {
  const int along = resolve_axis("slice", axis, x.rank());
  require(step > 0 && part.rank() == x.rank(), "slice: the part does not fit");
  if (contains(part.shape(), 0)) return x;
  step = std::min(step, beyond_any_size);
  const Sym first = min(max(elements_before(start, x.size(along), step), 0), x.size(along));
  return map(*x.graph, x.shape(), [&](const Index& i) {
    const Sym distance = i[along] - first;
    Index inner = i;
    inner[along] = distance / step;
    return when({distance, (part.size(along) - 1) * step - distance, -(distance % step)}, part(inner), x(i));
  });
}

}  // namespace strop::ops
