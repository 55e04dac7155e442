#include <bit>

#include "import/onnx/call.h"
#include "sym/formula_of.h"

// Constants, ranges and random numbers.

namespace strop::onnx {
namespace {

using namespace ops;

Value constant_of(const Call& c) {
  require(c.attributes.size() == 1, "it needs exactly one attribute");
  const auto& [name, attribute] = *c.attributes.begin();
  if (attribute->tensor) return c.add_attribute(*attribute);
  const bool real = name.starts_with("value_float");
  require<Unsupported>(real || name.starts_with("value_int"), "attribute '{}' is not implemented", name);
  std::vector<Number> values;
  for (const float value : attribute->floats) values.push_back({.real = value});
  for (const int64_t value : attribute->integers) values.push_back({.integer = value});
  if (!name.ends_with('s')) values.resize(1);
  return constant(c.graph, real ? DType::float32 : DType::int64,
                  name.ends_with('s') ? Shape{length(values)} : Shape(), values);
}

Value constant_of_shape(const Call& c) {
  const Attribute* given = c.attribute("value");
  if (given == nullptr || !given->tensor) return full(c.graph, c.sizes(0), literal(DType::float32, 0.0));
  return full(c.graph, c.sizes(0), reshape(c.add_attribute(*given), {})({}));
}

Value arithmetic_range(const Call& c) {
  const Value start = c.single(0);
  const Value limit = c.single(1);
  const Value step = c.single(2);
  if (is_integer(start.dtype())) {
    const std::optional<Sym> first = known_value(start);
    const std::optional<Sym> end = known_value(limit);
    const std::optional<Sym> stride = known_value(step);
    if (first && end && stride && stride->is_constant())
      return cast(range(c.graph, *first, *end, stride->constant()), start.dtype());
  }
  const auto exact = [](Value x) { return cast(x, is_float(x.dtype()) ? DType::float64 : DType::int64); };
  const Value span = exact(limit) - exact(start);
  const Value count = is_float(start.dtype()) ? round(span / exact(step), Rounding::up)
                                              : -quotient(-span, exact(step), Rounding::down);
  return start + cast(counting(start, c.flow.read_size(relu(count))), start.dtype()) * step;
}

Value eye_like(const Call& c) {
  const Value x = c.input(0, 2);
  return cast(equal(positions_along(x, 1) - positions_along(x, 0), whole(x, c.integer("k", 0))),
              c.dtype("dtype", x.dtype()));
}

RandomSource random_source(const Call& c) {
  Action action{.kind = Action::Kind::seed};
  if (c.attribute("seed") != nullptr)
    action.numbers = {formula_of(std::bit_cast<uint32_t>(static_cast<float>(c.real("seed", 0))))};
  return {as_tensor(c.flow.emit(std::move(action), {{Form::tensor, DType::int64, OpenShape()}})[0])};
}

Value random_tensor(const Call& c) {
  const bool has_model = c.operation.type.ends_with("Like");
  const Shape shape = has_model ? c.input(0).shape() : c.required_sizes("shape");
  const DType dtype = c.dtype("dtype", has_model ? c.input(0).dtype() : DType::float32);
  if (c.operation.type.starts_with("RandomNormal"))
    return cast(random_normal(random_source(c), shape, dtype) * c.real("scale", 1) + c.real("mean", 0),
                dtype);
  return cast(random_uniform(random_source(c), shape, dtype) * (c.real("high", 1) - c.real("low", 0)) +
                  c.real("low", 0),
              dtype);
}

Value bernoulli(const Call& c) {
  const Value chance = widen(c.input(0));
  return cast(less(random_uniform(random_source(c), chance.shape(), chance.dtype()), chance),
              c.dtype("dtype", c.input(0).dtype()));
}

Value multinomial(const Call& c) {
  const Value bounds = scan(Op::add, softmax(cast(c.input(0, 2), DType::float64), 1, MaskedRow::nan), 1);
  const Value draws =
      random_uniform(random_source(c), {bounds.size(0), c.count("sample_size", 1)}, DType::float64);
  return cast(minimum(insertion_position(bounds, draws, Side::right), whole(draws, bounds.size(1) - 1)),
              c.dtype("dtype", DType::int32));
}

Items dropped_out(const Call& c) {
  const Value x = c.input(0);
  if (c.has_input(2) && c.number(c.input(2)).integer != 0)
    return dropout(random_source(c), x,
                   c.has_input(1) ? c.number(cast(c.input(1), DType::float64)).real : 0.5);
  return {x, full(c.graph, x.shape(), literal(c.opset >= 10 ? DType::boolean : x.dtype(), 1.0))};
}

}  // namespace

void add_creation(Table& t) {
  t["Constant"] = constant_of;
  t["ConstantOfShape"] = constant_of_shape;
  t["Range"] = in_float32(arithmetic_range);
  t["EyeLike"] = eye_like;
  t["Shape"] = [](const Call& c) {
    return slice(sizes_vector(c.graph, c.input(0).shape()), 0, c.integer("start", 0),
                 c.integer("end", INT64_MAX), 1);
  };
  t["Size"] = [](const Call& c) { return whole(c.input(0), product(c.input(0).shape())); };
  t["RandomNormal"] = t["RandomNormalLike"] = t["RandomUniform"] = t["RandomUniformLike"] = random_tensor;
  t["Bernoulli"] = bernoulli;
  t["Multinomial"] = multinomial;
  t["Dropout"] = dropped_out;
}

}  // namespace strop::onnx
