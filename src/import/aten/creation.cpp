#include "import/aten/table.h"
#include "ops/assertion.h"

namespace strop::aten {
namespace {

using namespace ops;

Translation filled(const char* name) {
  return [name](const Call& c) { return expand(c.operand(name, c.result.dtype), c.result.shape); };
}

Translation filled(double value) {
  return [value](const Call& c) { return full(c.graph, c.result.shape, literal(c.result.dtype, value)); };
}

Value counted(const Call& c) {
  const DType exact = is_float(c.result.dtype) ? DType::float64 : DType::int64;
  Value result = cast(range(c.graph, 0, c.result.shape.at(0), 1), exact);
  if (c.has("step")) result = result * c.operand("step", exact);
  return cast(c.has("start") ? result + c.operand("start", exact) : result, c.result.dtype);
}

/// Each half counts from its own end, so that both ends are exact.
Value evenly_spaced(const Call& c) {
  const DType exact = is_float(c.result.dtype) ? widened(c.result.dtype) : DType::float64;
  const Value start = cast(c.operand("start", c.result.dtype), exact);
  const Value end = cast(c.operand("end", c.result.dtype), exact);
  const Sym count = c.result.shape.at(0);
  const Value step = (end - start) / full(c.graph, {}, cast(index_value(max(count - 1, 1)), exact));
  return map(c.graph, {count}, [&](const Index& i) {
    const auto from = [&](Value origin, const Sym& steps) {
      return apply(Op::fma, {step({}), cast(index_value(steps), exact), origin({})});
    };
    return cast(when({max(count / 2, 1) - 1 - i[0]}, from(start, i[0]), from(end, i[0] + 1 - count)),
                c.result.dtype);
  });
}

Value reinterpreted(const Call& c) {
  const Value x = c.tensor("self");
  require<Unsupported>((x.dtype() == DType::boolean) == (c.result.dtype == DType::boolean),
                       "viewing {} as {} is not implemented", name_of(x.dtype()), name_of(c.result.dtype));
  return reinterpret(x, c.result.dtype);
}

Value uniform(const Call& c) { return random_uniform(c.random_source(), c.result.shape, c.result.dtype); }
Value normal(const Call& c) { return random_normal(c.random_source(), c.result.shape, c.result.dtype); }

Value random_integers(const Call& c) {
  const Value low = c.has("low") ? c.operand("low", DType::int64) : full(c.graph, {}, index_value(0));
  const Value bits = random_bits(c.random_source(), c.result.shape);
  return cast(low + remainder(bits, c.operand("high", DType::int64) - low, Rounding::to_zero),
              c.result.dtype);
}

Value coin_flips(const Call& c) {
  const Value draws = random_uniform(c.random_source(), c.result.shape, DType::float32);
  const char* name = c.has("p") ? "p" : "self";
  Value chance = c.operand(name, DType::float32);
  if (c.varies(name)) {
    chance = checked(chance, is_within(c.operand(name, DType::float64), 0, 1));
  } else {
    require<Unsupported>(c.real(name) >= 0 && c.real(name) <= 1, "{} is no probability", c.real(name));
  }
  return cast(less(draws, chance), c.result.dtype);
}

Values dropped_out(const Call& c) {
  const Value x = c.wide("input");
  if (c.has("seed")) return dropout(c.random_source(), x, c.real("p"));
  return std::vector{x, full(c.graph, x.shape(), literal(DType::boolean, 1.0))};
}

}  // namespace

void add_creation(Table& t) {
  add(t, {"full.default", "full_like.default", "new_full.default"}, filled("fill_value"));
  add(t, {"fill.Scalar", "fill.Tensor"}, filled("value"));
  add(t, {"scalar_tensor.default"}, filled("s"));
  add(t, {"ones.default", "ones_like.default", "new_ones.default"}, filled(1));
  add(t,
      {"zeros.default", "zeros_like.default", "new_zeros.default", "zero.default", "empty.memory_format",
       "empty_like.default", "empty_strided.default", "empty_permuted.default", "new_empty.default",
       "new_empty_strided.default", "_efficientzerotensor.default"},
      filled(0.0));
  add(t, {"copy.default"}, filled("src"));
  add(t,
      {"_to_copy.default", "clone.default", "alias.default", "detach.default", "lift_fresh.default",
       "lift_fresh_copy.default", "expand.default"},
      filled("self"));
  add(t, {"linspace.default", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor"},
      evenly_spaced);
  // `python/strop/_torch/domains.py` defines this one.
  add(t, {"strop.checked.default"}, [](const Call& c) { return checked(c.tensor("x"), c.tensor("holds")); });
  add(t, {"view.dtype"}, reinterpreted);
  add(t, {"arange.default", "arange.start", "arange.start_step"}, counted);

  add(t, {"rand.default", "rand_like.default"}, uniform);
  add(t, {"randn.default", "randn_like.default"}, normal);
  add(t, {"uniform.default"},
      [](const Call& c) { return uniform(c) * (c.operand("to") - c.operand("from")) + c.operand("from"); });
  add(t, {"normal_functional.default"},
      [](const Call& c) { return normal(c) * c.operand("std") + c.operand("mean"); });
  add(t, {"randint.default", "randint.low", "randint_like.default", "randint_like.low_dtype"},
      random_integers);
  add(t, {"bernoulli.default", "bernoulli.p", "bernoulli.Tensor"}, coin_flips);
  add(t, {"native_dropout.default"}, dropped_out);
  add(t, {"randperm.default"}, [](const Call& c) {
    const Value keys = random_bits(c.random_source(), c.result.shape);
    return cast(sorted_positions(keys, 0, keys.size(0), Direction::ascending), c.result.dtype);
  });
}

}  // namespace strop::aten
