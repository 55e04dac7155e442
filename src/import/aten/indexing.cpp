#include "import/aten/table.h"
#include "ops/assertion.h"

namespace strop::aten {
namespace {

using namespace ops;

Value flat(Value x) { return reshape(x, {product(x.shape())}); }
bool is_mask(Value x) { return x.dtype() == DType::boolean || x.dtype() == DType::uint8; }

/// A mask stands for the coordinates of its true elements.
Selection advanced(const Call& c) {
  std::vector<std::optional<Value>> indices;
  for (const std::optional<Value>& index : c.tensors("indices")) {
    if (!index || !is_mask(*index)) {
      indices.push_back(index);
      continue;
    }
    const Value mask = *index;
    require<Unsupported>(mask.rank() > 0, "a mask without axes is not implemented");
    const Value coordinates = nonzero(mask, c.size_reader());
    for (int axis = 0; axis < mask.rank(); ++axis) {
      unify(c.graph, mask.size(axis), c.tensor("self").size(length(indices)),
            "the mask does not match the tensor");
      indices.emplace_back(select(coordinates, 0, axis));
    }
  }
  return indexed(c.tensor("self"), indices, Negative::counts_from_end);
}

/// Values may have more axes than their places, if those in front have size 1.
Value without_extra_axes(Value values, int rank) {
  return values.rank() <= rank ? values
                               : reshape(values, {values.shape().end() - rank, values.shape().end()});
}

/// x[..., mask] = values, where they are the same for every selected element.
std::optional<Value> put_by_mask(const Call& c, Value values) {
  const Value x = c.tensor("self");
  const std::vector<std::optional<Value>> indices = c.tensors("indices");
  const std::optional<Value> mask = indices.empty() ? std::nullopt : indices.back();
  if (!mask || !is_mask(*mask) || std::ranges::count(indices, true, &std::optional<Value>::has_value) != 1)
    return std::nullopt;
  const int later = x.rank() - (length(indices) - 1) - mask->rank();
  if (values.rank() > later && product({values.shape().begin(), values.shape().end() - later}) != 1)
    return std::nullopt;
  Shape shape = mask->shape();
  shape.resize(shape.size() + later, 1);
  values = without_extra_axes(values, later);
  return where(cast(reshape(*mask, shape), DType::boolean), c.flag("accumulate") ? x + values : values, x);
}

Value put(const Call& c) {
  const Value values = c.operand("values", c.result.dtype);
  if (const std::optional<Value> masked = put_by_mask(c, values)) return *masked;
  const Selection places = advanced(c);
  return scatter(places, c.flag("accumulate") ? Op::add : Op::select,
                 without_extra_axes(values, length(places.shape)));
}

using Places = std::function<Selection(Value)>;

/// `how` is as PyTorch spells it. Without `include_self`, an element that is updated forgets its own value.
Value scatter_reduced(Value x, const Places& places, Value values, std::string_view how, bool include_self) {
  static const std::map<std::string_view, Op> combines{
      {"sum", Op::add},      {"add", Op::add},  {"mean", Op::add}, {"prod", Op::mul},
      {"multiply", Op::mul}, {"amin", Op::min}, {"amax", Op::max}};
  require<Unsupported>(combines.contains(how), "the reduction '{}' is not implemented", how);
  const Op combine = combines.at(how);
  if (!include_self) x = scatter(places(x), Op::select, full(*x.graph, {}, identity_of(combine, x.dtype())));
  const Value totals = scatter(places(x), combine, values);
  if (how != "mean") return totals;
  const Value one = number_like(x, 1);
  const Value counts = scatter(places(expand(number_like(x, include_self ? 1 : 0), x.shape())), Op::add, one);
  const Value divisor = where(cast(counts, DType::boolean), counts, one);
  return is_float(x.dtype()) ? totals / divisor : quotient(totals, divisor, Rounding::down);
}

/// Without `how`, the values replace the elements.
Value scatter_along(const Call& c, std::optional<std::string_view> how) {
  const Value index = c.with_axis("index");
  if (contains(index.shape(), 0)) return c.tensor("self");
  const Places places = [&](Value x) {
    return indexed_along(x, c.integer("dim"), index, Negative::is_error);
  };
  Value values = c.has("src") ? c.with_axis("src") : c.operand("value", c.result.dtype);
  for (int axis = 0; axis < values.rank(); ++axis) values = slice(values, axis, 0, index.size(axis), 1);
  if (!how) return scatter(places(c.with_axis("self")), Op::select, values);
  return scatter_reduced(c.with_axis("self"), places, values, *how,
                         !c.has("include_self") || c.flag("include_self"));
}

Places by_index(const Call& c) {
  return [&](Value x) { return indexed(x, c.integer("dim"), {flat(c.tensor("index"))}, Negative::is_error); };
}

/// `index_add` and `index_copy`, whose source has a slice for each index.
Value put_slices(const Call& c, Op combine, Value source) {
  const Selection places = by_index(c)(c.with_axis("self"));
  if (source.rank() == 0) source = reshape(source, {1});
  return scatter(places, combine, source);
}

/// For each element that a flat mask selects, how many it has selected before, and otherwise 0.
Value ranks_of(Value mask) {
  const Value taken = cast(mask, DType::int64);
  return (scan(Op::add, taken, 0) + -1) * taken;
}

Value masked_scatter(const Call& c) {
  const Value x = expand(c.tensor("self"), c.result.shape);
  const Value mask = flat(expand(c.tensor("mask"), c.result.shape));
  return reshape(
      where(mask, take(flat(c.tensor("source")), 0, {ranks_of(mask)}, Negative::is_error), flat(x)),
      x.shape());
}

Value masked_scatter_gradient(const Call& c) {
  const Value gradient = c.wide("grad_output");
  const Value mask = flat(expand(c.tensor("mask"), gradient.shape()));
  const Value zeros = expand(number_like(gradient, 0), {product(c.result.shape)});
  return reshape(scatter(indexed(zeros, 0, {ranks_of(mask)}, Negative::is_error), Op::add,
                         where(mask, flat(gradient), 0)),
                 c.result.shape);
}

Value renormalised(const Call& c) {
  const Selection used = indexed(c.tensor("self"), 0, {flat(c.tensor("indices"))}, Negative::counts_from_end);
  const Value rows = widen(gather(used));
  const Value norms = unsqueeze(vector_norm(rows, c.real("norm_type")), {1});
  const Value limit = c.operand("max_norm");
  return scatter(used, Op::select,
                 cast(where(less(limit, norms), rows * (limit / (norms + 1e-7)), rows), c.result.dtype));
}

/// The n-th element that is not zero lies where the running count of those reaches n + 1.
Value first_nonzeros(const Call& c) {
  const Value x = c.tensor("self");
  const Value counts = scan(Op::add, cast(cast(flat(x), DType::boolean), DType::int64), 0);
  const Value places =
      unsqueeze(insertion_position(counts, range(c.graph, 0, c.result.shape.at(0), 1), Side::right), {1});
  Shape strides;
  for (int axis = 0; axis < x.rank(); ++axis)
    strides.push_back(max(product({x.shape().begin() + axis + 1, x.shape().end()}), 1));
  const Value sizes = pointwise(Op::max, {sizes_vector(c.graph, x.shape()), number_like(places, 1)});
  const Value indices = remainder(places / sizes_vector(c.graph, strides), sizes, Rounding::to_zero);
  return where(less(places, full(c.graph, {}, index_value(counts.size(0)))), indices,
               c.operand("fill_value"));
}

Value search(const Call& c, const char* sequence) {
  const DType common = c.promoted(sequence, "self");
  Value sorted = c.operand(sequence, common);
  if (c.has("sorter")) sorted = take_along(sorted, -1, c.tensor("sorter"), Negative::is_error);
  const bool right = c.flag("right") || (c.has("side") && c.text("side") == "right");
  return cast(insertion_position(sorted, c.operand("self", common), right ? Side::right : Side::left),
              c.result.dtype);
}

}  // namespace

void add_indexing(Table& t) {
  add(t, {"index.Tensor", "_unsafe_index.Tensor"}, [](const Call& c) { return gather(advanced(c)); });
  add(t, {"index_put.default", "_unsafe_index_put.default"}, put);
  add(t, {"embedding.default"},
      [](const Call& c) { return take(c.tensor("weight"), 0, {c.tensor("indices")}, Negative::is_error); });
  add(t, {"index_select.default"}, [](const Call& c) { return gather(by_index(c)(c.with_axis("self"))); });
  add(t, {"index_add.default"}, [](const Call& c) {
    const bool is_plain = !c.varies("alpha") && c.real("alpha") == 1;
    return put_slices(
        c, Op::add,
        is_plain ? c.tensor("source") : cast(c.operand("source") * c.operand("alpha"), c.result.dtype));
  });
  add(t, {"index_copy.default"}, [](const Call& c) { return put_slices(c, Op::select, c.tensor("source")); });
  add(t, {"index_reduce.default"}, [](const Call& c) {
    return scatter_reduced(c.with_axis("self"), by_index(c), c.tensor("source"), c.text("reduce"),
                           c.flag("include_self"));
  });
  add(t, {"gather.default"}, [](const Call& c) {
    return take_along(c.with_axis("self"), c.integer("dim"), c.with_axis("index"), Negative::is_error);
  });
  add(t, {"scatter.src", "scatter.value"}, [](const Call& c) { return scatter_along(c, std::nullopt); });
  add(t, {"scatter.reduce", "scatter.value_reduce", "scatter_reduce.two"},
      [](const Call& c) { return scatter_along(c, c.text("reduce")); });
  add(t, {"scatter_add.default"}, [](const Call& c) { return scatter_along(c, "sum"); });
  add(t, {"take.default"}, [](const Call& c) {
    return take(flat(c.tensor("self")), 0, {c.tensor("index")}, Negative::counts_from_end);
  });
  add(t, {"embedding_renorm.default"}, renormalised);
  add(t, {"put.default"}, [](const Call& c) {
    const Selection places =
        indexed(flat(c.tensor("self")), 0, {flat(c.tensor("index"))}, Negative::counts_from_end);
    return reshape(scatter(places, c.flag("accumulate") ? Op::add : Op::select, flat(c.tensor("source"))),
                   c.result.shape);
  });
  add(t, {"nonzero_static.default"}, first_nonzeros);
  add(t, {"masked_scatter.default"}, masked_scatter);
  add(t, {"masked_scatter_backward.default"}, masked_scatter_gradient);
  add(t, {"searchsorted.Tensor", "searchsorted.Scalar"},
      [](const Call& c) { return search(c, "sorted_sequence"); });
  add(t, {"bucketize.Tensor", "bucketize.Scalar"}, [](const Call& c) { return search(c, "boundaries"); });
  add(t, {"repeat_interleave.Tensor"}, [](const Call& c) {
    const Value repeats = cast(c.tensor("repeats"), DType::int64);
    const Value total = reduce(Op::add, repeats, {0}, KeepDims::no);
    const Sym count = c.result.shape.empty() ? c.flow.read_size(relu(total)) : c.result.shape.at(0);
    const Value fills = equal(total, whole(repeats, count));
    const Value ends = checked(scan(Op::add, repeats, 0), fills & less_equal(whole(repeats, 0), repeats));
    return cast(insertion_position(ends, range(c.graph, 0, count, 1), Side::right), c.result.dtype);
  });
}

}  // namespace strop::aten
