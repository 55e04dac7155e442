#include "import/onnx/call.h"

// Operators that move elements without changing them.

namespace strop::onnx {
namespace {

using namespace ops;

std::vector<Value> list_of(const Call& c, std::string_view name, size_t position) {
  std::optional<std::vector<Value>> list = c.elements(name, position);
  if (!list) fail("its list '{}' is missing", name);
  for (Value& element : *list) element = cast(element, DType::int64);
  return *list;
}

/// A 0 copies the input's size and a -1 takes what is left. An entry that only a run will tell may be either.
Value reshaped(const Call& c) {
  const Value x = c.input(0);
  require(c.has_input(1), "input 1 is missing");
  std::vector<Value> entries = list_of(c, "", 1);
  Shape shape;
  std::vector<int> open;
  for (Value& entry : entries) {
    const int axis = length(shape);
    const bool copies = axis < x.rank() && !c.flag("allowzero");
    std::optional<Sym> size = known_value(entry);
    if (size && !size->is_constant() && !c.flow.assume(*size)) size.reset();
    if (size == 0 && copies) size = x.size(axis);
    if (size && copies && !size->is_constant() && size != x.size(axis) &&
        !c.flow.assume(max(*size - 1, -x.size(axis))))
      size = x.size(axis) * (1 - min(*size, 1)) + *size;
    if (!size) open.push_back(axis);
    shape.push_back(size.value_or(0));
    if (size || copies)
      entry = size ? whole(x, *size) : where(equal(entry, 0), whole(x, x.size(axis)), entry);
  }
  Value others = whole(x, 1);
  for (size_t i = 0; i < entries.size() && !open.empty(); ++i) others = others * abs(entries[i]);
  const Value left = whole(x, product(x.shape())) / maximum(others, whole(x, 1));
  std::vector<Value> unknown;
  unknown.reserve(open.size());
  for (const int axis : open)
    unknown.push_back(contains(shape, -1) ? entries[axis]
                                          : where(equal(entries[axis], -1), left, entries[axis]));
  const Shape read = c.flow.read_sizes(unknown);
  for (size_t i = 0; i < open.size(); ++i) shape[open[i]] = read[i];
  return reshape(x, shape);
}

Value transposed(const Call& c) {
  const Integers forwards = all_axes(c.input(0));
  return permute(c.input(0), c.integers("perm").value_or(Integers(forwards.rbegin(), forwards.rend())));
}

Value squeezed(const Call& c) {
  const Value x = c.input(0);
  const Integers named = c.integers("axes", 1).value_or(Integers());
  const Integers axes = named.empty() ? all_axes(x) : named;
  Shape shape = x.shape();
  for (const int64_t axis : axes) {
    Sym& size = shape[resolve_axis("squeeze", axis, x.rank())];
    if (named.empty() && (size.is_constant() || c.flow.assume(max(size - 2, -size)))) continue;
    size = unify(c.graph, 1, size, fmt::format("squeeze: axis {} has size {}", axis, c.graph.describe(size)));
  }
  return squeeze(map(c.graph, shape, x), axes);
}

Value expanded(const Call& c) {
  const std::vector<Value> both = c.flow.aligned({c.input(0), full(c.graph, c.sizes(1), index_value(0))});
  return expand(both[0], both[1].shape());
}

/// A start or end, as `slice` takes it. One that only a run will tell is first brought into range.
Sym slice_bound(const Call& c, Value position, const Sym& size, int64_t step, bool is_start) {
  if (const std::optional<Sym> known = known_value(position)) {
    // Unlike Python, ONNX clamps a start that lies before the front to the first element.
    if (!is_start || step > 0 || never_negative(*known)) return *known;
    return max(known->is_constant() ? std::max(known->constant(), INT64_MIN / 4) : *known, min(-size, -1));
  }
  const Value from_front = where(less(position, 0), position + whole(position, size), position);
  const auto read = [&](Value x) { return c.flow.read_size(x, range_of(size).max); };
  if (step > 0) return read(clamp(from_front, whole(position, 0), whole(position, size)));
  const Value last = whole(position, size - 1);
  return -1 - read(last - clamp(from_front, whole(position, is_start ? 0 : -1), last));
}

/// Starts or ends. Those that were themselves sliced by data, as a bag's offsets are, are taken to be one.
std::vector<Value> bounds_of(const Call& c, const char* name, size_t position) {
  const Sym count = c.has_input(position) ? product(c.input(position).shape()) : 0;
  if (count.is_constant() || !c.flow.assume(min(count - 1, 1 - count))) return list_of(c, name, position);
  return {cast(reshape(c.input(position), {}), DType::int64)};
}

Value sliced(const Call& c) {
  Value x = c.input(0);
  const std::vector<Value> starts = bounds_of(c, "starts", 1);
  const std::vector<Value> ends = bounds_of(c, "ends", 2);
  const Integers axes = c.integers("axes", 3).value_or(all_axes(x));
  const Integers steps = c.integers("steps", 4).value_or(Integers(starts.size(), 1));
  for (size_t i = 0; i < starts.size(); ++i) {
    const Sym size = x.size(resolve_axis("slice", axes.at(i), x.rank()));
    const Sym start = slice_bound(c, starts[i], size, steps.at(i), true);
    x = slice(x, axes[i], start, slice_bound(c, ends.at(i), size, steps[i], false), steps[i]);
  }
  return x;
}

/// Those at the end are smaller if `count` does not divide `size`.
Shape even_parts(const Sym& size, int count) {
  const Sym each = ceil_div(size, count);
  Shape parts;
  for (int i = 0; i < count; ++i) parts.push_back(max(min(each, size - each * i), 0));
  return parts;
}

Items split_up(const Call& c) {
  const Value x = c.input(0);
  const int axis = c.axis(0);
  const int count = length(c.operation.outputs);
  const std::optional<Shape> given = c.sizes("split", 1);
  const Shape parts = given ? *given : even_parts(x.size(axis), count);
  require(length(parts) == count, "it has {} outputs for {} parts", count, parts.size());
  return split(x, axis, parts);
}

Value concatenated(const Call& c) {
  std::vector<Value> parts = c.all_inputs();
  const int rank = parts[0].rank();
  const int axis = resolve_axis(c.operation.type, c.integer("axis"), rank);
  // As in ONNX Runtime, an empty part need not have the others' sizes.
  const auto is_empty = [&](Value x) { return x.rank() == rank && x.size(axis) == 0; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  return concat(parts, axis);
}

Value padded(const Call& c) {
  Value x = c.input(0);
  const std::vector<Value> counts = list_of(c, "pads", 1);
  const Integers axes = c.integers("axes", 3).value_or(all_axes(x));
  require(counts.size() == 2 * axes.size(), "it needs two counts for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const auto count = [&](Value n) {
    return mode == "reflect" && !known_value(n) ? c.number(n).integer : c.flow.read_integer(n);
  };
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = resolve_axis("pad", axes[i], x.rank());
    before[axis] = count(counts[i]);
    after[axis] = count(counts[axes.size() + i]);
  }
  const Scalar zero = literal(x.dtype(), c.real("value", 0));
  if (mode == "constant")
    return pad(x, before, after, c.has_input(2) && product(c.input(2).shape()) != 0 ? c.single(2)({}) : zero);
  Shape cut_before;  // a negative count crops first
  Shape cut_after;
  for (int axis = 0; axis < x.rank(); ++axis) {
    cut_before.push_back(min(before[axis], 0));
    cut_after.push_back(min(after[axis], 0));
    before[axis] = max(before[axis], 0);
    after[axis] = max(after[axis], 0);
  }
  const Border border = mode == "edge" ? Border::repeat : Border::wrap;
  return pad(pad(x, cut_before, cut_after, zero), before, after,
             mode == "reflect" ? Border::reflect : border);
}

Value cropped_or_padded(const Call& c) {
  const Value x = c.input(0);
  const Shape sizes = c.sizes(1);
  const Integers axes = c.integers("axes").value_or(all_axes(x));
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = resolve_axis("pad", axes[i], x.rank());
    const Sym growth = sizes.at(i) - x.size(axis);
    before[axis] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    after[axis] = growth - before[axis];
  }
  return pad(x, before, after, literal(x.dtype(), 0.0));
}

Value tiled(const Call& c) {
  const Value x = c.input(0);
  Shape shape = c.sizes(1);
  require(length(shape) == x.rank(), "it needs a count for each of {} axes", x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] = shape[axis] * x.size(axis);
  return tile(x, shape);
}

bool has_blocks_first(const Call& c) { return c.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Value depth_to_space(const Call& c) {
  const Value x = c.input(0, 4);
  const Sym block = c.count("blocksize");
  const Sym channels = x.size(1) / (block * block);
  const Value split =
      has_blocks_first(c)
          ? permute(reshape(x, {x.size(0), block, block, channels, x.size(2), x.size(3)}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(x, {x.size(0), channels, block, block, x.size(2), x.size(3)}),
                    {0, 1, 4, 2, 5, 3});
  return reshape(split, {x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Value space_to_depth(const Call& c) {
  const Value x = c.input(0, 4);
  const Sym block = c.count("blocksize");
  const Value split = reshape(x, {x.size(0), x.size(1), x.size(2) / block, block, x.size(3) / block, block});
  return reshape(
      permute(split, has_blocks_first(c) ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4}),
      {x.size(0), x.size(1) * block * block, x.size(2) / block, x.size(3) / block});
}

Value triangle(const Call& c) {
  const Value x = c.input(0);
  const Value above = positions_along(x, -1) - positions_along(x, -2);
  const Value k = c.has_input(1) ? c.single(1) : whole(x, 0);
  return where(c.flag("upper", true) ? less_equal(k, above) : less_equal(above, k), x, 0);
}

}  // namespace

void add_movement(Table& t) {
  t["Reshape"] = reshaped;
  t["Flatten"] = [](const Call& c) { return as_matrix(c.input(0), c.integer("axis", 1)); };
  t["Transpose"] = transposed;
  t["Squeeze"] = squeezed;
  t["Unsqueeze"] = [](const Call& c) {
    if (const std::optional<Integers> axes = c.integers("axes", 1)) return unsqueeze(c.input(0), *axes);
    fail("its list 'axes' is missing");
  };
  t["Expand"] = expanded;
  t["Slice"] = sliced;
  t["Split"] = split_up;
  t["Concat"] = concatenated;
  t["Pad"] = padded;
  t["CenterCropPad"] = cropped_or_padded;
  t["Tile"] = tiled;
  t["DepthToSpace"] = depth_to_space;
  t["SpaceToDepth"] = space_to_depth;
  t["Trilu"] = triangle;
}

}  // namespace strop::onnx
