#include "import/aten/table.h"
#include "import/aten/writes.h"

namespace strop::aten {
namespace {

using namespace ops;

Value concatenate(const Call& c) {
  std::vector<Value> parts;
  for (const std::optional<Value>& part : c.tensors("tensors")) {
    // PyTorch lets a tensor of shape [0] join any other.
    if (part && part->rank() == length(c.result.shape)) parts.push_back(cast(*part, c.result.dtype));
  }
  return concat(parts, c.integer("dim"));
}

/// The counts come in pairs, from the last axis backwards.
template <class Fill>
Value padded(const Call& c, const char* name, const Fill& fill) {
  const Value x = c.tensor("self");
  const Shape counts = c.sizes(name);
  Shape before(x.rank());
  Shape after(x.rank());
  for (int i = 0; i < length(counts); ++i) (i % 2 == 0 ? before : after).at(x.rank() - 1 - i / 2) = counts[i];
  return pad(x, before, after, fill);
}

Value repeated_border_gradient(const Call& c) {
  Value gradient = c.wide("grad_output");
  const Shape counts = c.sizes("padding");
  for (int pair = 0; 2 * pair < length(counts); ++pair) {
    const int axis = gradient.rank() - 1 - pair;
    Shape shape = gradient.shape();
    shape[axis] = c.result.shape.at(axis);
    const Value sources =
        pad(counting(gradient, shape[axis]), {counts[2L * pair]}, {counts[2L * pair + 1]}, Border::repeat);
    gradient = scatter(indexed(expand(number_like(gradient, 0), shape), axis, {sources}, Negative::is_error),
                       Op::add, gradient);
  }
  return gradient;
}

/// An element gets the gradient of its own place, and those of its mirror images in the two borders.
Value reflected_border_gradient(const Call& c) {
  Value gradient = c.wide("grad_output");
  const Shape counts = c.sizes("padding");
  require<Unsupported>(std::ranges::all_of(counts, [](const Sym& count) { return never_negative(count); }),
                       "negative padding is not implemented");
  for (int pair = 0; 2 * pair < length(counts); ++pair) {
    const int axis = gradient.rank() - 1 - pair;
    Shape shape = gradient.shape();
    shape[axis] = c.result.shape.at(axis);
    const Sym& before = counts[2L * pair];
    const Sym last = shape[axis] - 1;
    gradient = map(c.graph, shape, [&](const Index& i) {
      const auto at = [&](const Sym& position, const std::vector<Sym>& conditions) {
        Index index = i;
        index[axis] = before + position;
        return when(conditions, gradient(index), literal(gradient.dtype(), 0.0));
      };
      const Sym& own = i[axis];
      return at(own, {}) + at(-own, {own - 1, before - own}) +
             at(2 * last - own, {last - 1 - own, counts[2L * pair + 1] - (last - own)});
    });
  }
  return gradient;
}

/// Without axes it rolls the elements in row-major order.
Value rolled(const Call& c) {
  std::vector<int64_t> axes = c.integers("dims");
  Value x = axes.empty() ? reshape(c.tensor("self"), {product(c.result.shape)}) : c.with_axis("self");
  if (axes.empty()) axes = {0};
  const Shape shifts = c.sizes("shifts");
  require(shifts.size() == axes.size(), "roll: it needs a shift for each axis");
  const Value result = map(c.graph, x.shape(), [&](Index i) {
    for (size_t n = 0; n < axes.size(); ++n) {
      const int axis = resolve_axis("roll", axes[n], x.rank());
      i[axis] = (i[axis] - shifts[n]) % x.size(axis);
    }
    return x(i);
  });
  return reshape(result, c.result.shape);
}

Sym start_of(const Call& c) { return c.has("start") ? c.size("start") : 0; }

/// The tensor with new values for the elements that a view of it shows.
Value with_view(const Call& c, Value view) {
  const Value x = c.tensor("self");
  if (contains(view.shape(), 0)) return x;
  const auto element = [&](const Index& i) {
    return substitute(view.node().body, pair_up(axes_of(view.node()), i));
  };
  return overwritten({x, view.shape(), element}, c.operand("src", x.dtype()));
}

Value sliced(const Call& c) {
  return slice(c.tensor("self"), c.integer("dim"), start_of(c), c.has("end") ? c.size("end") : INT64_MAX,
               c.integer("step"));
}

Value selected(const Call& c) { return select(c.tensor("self"), c.integer("dim"), c.size("index")); }

// A map can fuse with its neighbours, but only a scatter can leave the rest of a tensor alone.

Value with_sliced(const Call& c) {
  const Value part = c.operand("src", c.result.dtype);
  if (is_written(c, c.tensor("self")) && part.shape() != c.result.shape) return with_view(c, sliced(c));
  return with_slice(c.tensor("self"), part, c.integer("dim"), start_of(c), c.integer("step"));
}

Value with_selected(const Call& c) {
  if (is_written(c, c.tensor("self"))) return with_view(c, selected(c));
  const Value part = unsqueeze(c.operand("src", c.result.dtype), {c.integer("dim")});
  return with_slice(c.tensor("self"), part, c.integer("dim"), c.size("index"), 1);
}

Value diagonal_of(const Call& c) {
  return diagonal(c.tensor("self"), c.integer("offset"), c.integer("dim1"), c.integer("dim2"));
}

/// The tensor's memory as a vector. The description gives its order, and makes the offset relative to it.
Value memory_of(const Call& c) {
  return reshape(permute(c.tensor("self"), c.integers("order")), {product(c.tensor("self").shape())});
}

Selection strided(const Call& c) {
  const Value memory = memory_of(c);
  const Shape shape = c.sizes("size");
  const auto position = [strides = c.sizes("stride"), offset = c.size("storage_offset")](const Index& i) {
    return std::inner_product(i.begin(), i.end(), strides.begin(), offset);
  };
  Index last = shape;
  for (Sym& size : last) size = size - 1;
  c.graph.expect(min(c.size("storage_offset"), memory.size(0) - 1 - position(last)),
                 "it reaches beyond its tensor");
  return {memory, shape, [=](const Index& i) { return memory({position(i)}); }};
}

Value with_strided(const Call& c) {
  const std::vector<int64_t> order = c.integers("order");
  std::vector<int64_t> inverse(order.size());
  for (int i = 0; i < length(order); ++i) inverse[order[i]] = i;
  const Value memory = scatter(strided(c), Op::select, c.operand("src", c.result.dtype));
  return permute(reshape(memory, permute(c.tensor("self"), order).shape()), inverse);
}

}  // namespace

void add_movement(Table& t) {
  add(t,
      {"view.default", "view_copy.default", "_unsafe_view.default", "unsqueeze.default", "squeeze.default",
       "squeeze.dim", "squeeze.dims"},
      [](const Call& c) { return reshape(c.tensor("self"), c.result.shape); });
  add(t, {"permute.default"}, [](const Call& c) { return permute(c.tensor("self"), c.integers("dims")); });
  add(t, {"transpose.int"},
      [](const Call& c) { return transpose(c.tensor("self"), c.integer("dim0"), c.integer("dim1")); });
  add(t, {"t.default"}, [](const Call& c) { return transpose(c.tensor("self"), 0, -1); });
  add(t, {"slice.Tensor"}, sliced);
  add(t, {"select.int"}, selected);
  add(t, {"slice_scatter.default"}, with_sliced);
  add(t, {"select_scatter.default"}, with_selected);
  add(t, {"split_with_sizes.default"},
      [](const Call& c) { return split(c.tensor("self"), c.integer("dim"), c.sizes("split_sizes")); });
  add(t, {"cat.default"}, concatenate);
  add(t, {"roll.default"}, rolled);
  add(t, {"flip.default"}, [](const Call& c) { return flip(c.tensor("self"), c.integers("dims")); });
  add(t, {"repeat.default"}, [](const Call& c) { return tile(c.tensor("self"), c.result.shape); });
  add(t, {"diagonal.default"}, diagonal_of);
  add(t, {"diagonal_scatter.default"}, [](const Call& c) { return with_view(c, diagonal_of(c)); });
  add(t, {"unfold.default"}, [](const Call& c) {
    return windows(c.with_axis("self"), c.integer("dimension"), c.size("size"), c.size("step"));
  });
  add(t, {"as_strided.default"}, [](const Call& c) { return gather(strided(c)); });
  add(t, {"as_strided_scatter.default"}, with_strided);
  add(t, {"constant_pad_nd.default"},
      [](const Call& c) { return padded(c, "pad", c.operand("value", c.result.dtype)({})); });
  for (const int rank : {1, 2, 3}) {
    add(t, {fmt::format("reflection_pad{}d.default", rank)},
        [](const Call& c) { return padded(c, "padding", Border::reflect); });
    add(t, {fmt::format("reflection_pad{}d_backward.default", rank)}, reflected_border_gradient);
    add(t, {fmt::format("replication_pad{}d.default", rank)},
        [](const Call& c) { return padded(c, "padding", Border::repeat); });
    add(t, {fmt::format("replication_pad{}d_backward.default", rank)}, repeated_border_gradient);
  }
}

}  // namespace strop::aten
