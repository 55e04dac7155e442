#include <numbers>

#include "import/aten/table.h"
#include "runtime/functions.h"

namespace strop::aten {
namespace {

using namespace ops;

Translation unary(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.operand("self")}); };
}

Translation unary(Value (*formula)(Value)) {
  return [formula](const Call& c) { return formula(c.operand("self")); };
}

Translation binary(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.operand("self"), c.operand("other")}); };
}

Translation ignoring_nan(Op extreme) {
  return [extreme](const Call& c) {
    const Value a = c.operand("self");
    const Value b = c.operand("other");
    return where(is_nan(a), b, where(is_nan(b), a, pointwise(extreme, {a, b})));
  };
}

Translation library(const std::string& name, const std::vector<const char*>& arguments) {
  return [=](const Call& c) {
    std::vector<Value> operands;
    for (const char* argument : arguments) operands.push_back(c.operand(argument));
    return function(name, operands);
  };
}

Translation rounded(Rounding rounding) {
  return [rounding](const Call& c) { return round(c.operand("self"), rounding); };
}

/// The result jumps where an operand is rounded differently, so a Python number too gets the result's type.
Translation left_over(Rounding rounding) {
  return [rounding](const Call& c) {
    return remainder(c.rounded_operand("self"), c.rounded_operand("other"), rounding);
  };
}

Translation shifted(Op direction) {
  return [direction](const Call& c) { return shift(direction, c.operand("self"), c.operand("other")); };
}

Value compare(const Call& c, Op op, const char* first, const char* second) {
  const DType common = c.promoted(first, second);
  return pointwise(op, {c.operand(first, common), c.operand(second, common)});
}

Value scaled(const Call& c, const char* name) {
  const bool is_plain = !c.varies("alpha") && c.real("alpha") == 1;
  return is_plain ? c.operand(name) : c.operand(name) * c.operand("alpha");
}

Value divided(const Call& c) {
  const Value a = c.operand("self");
  const Value b = c.operand("other");
  if (!c.has("rounding_mode")) return a / b;
  if (c.text("rounding_mode") == "floor") return quotient(a, b, Rounding::down);
  // Between two tensors of a half type, the quotient is rounded to that type first.
  const bool rounds_twice = is_half(c.result.dtype) && product(b.shape()) != 1;
  return rounds_twice ? round(widen(cast(a / b, c.result.dtype)), Rounding::to_zero)
                      : quotient(a, b, Rounding::to_zero);
}

Value raised(const Call& c) {
  const Value x = c.operand("self");
  if (x.dtype() == DType::boolean) return x | logical_not(c.operand("exponent"));
  return c.varies("exponent") ? power(x, c.operand("exponent")) : power(x, c.real("exponent"));
}

Value clamped(const Call& c, const char* low, const char* high) {
  const auto bound = [&](const char* name) {
    return c.has(name) ? std::optional(c.operand(name)) : std::nullopt;
  };
  return clamp(c.operand("self"), bound(low), bound(high));
}

void add_arithmetic(Table& t) {
  add(t, {"add.Tensor", "add.Scalar"}, [](const Call& c) { return c.operand("self") + scaled(c, "other"); });
  add(t, {"sub.Tensor", "sub.Scalar"}, [](const Call& c) { return c.operand("self") - scaled(c, "other"); });
  add(t, {"rsub.Tensor", "rsub.Scalar"},
      [](const Call& c) { return c.operand("other") - scaled(c, "self"); });
  add(t, {"mul.Tensor", "mul.Scalar"}, binary(Op::mul));
  add(t, {"div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode"}, divided);
  add(t, {"floor_divide.default", "floor_divide.Scalar"},
      [](const Call& c) { return quotient(c.operand("self"), c.operand("other"), Rounding::down); });
  add(t, {"remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"}, left_over(Rounding::down));
  add(t, {"fmod.Tensor", "fmod.Scalar"}, left_over(Rounding::to_zero));
  add(t, {"pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar"}, raised);
  add(t, {"minimum.default"}, binary(Op::min));
  add(t, {"maximum.default"}, binary(Op::max));
  add(t, {"fmin.default"}, ignoring_nan(Op::min));
  add(t, {"fmax.default"}, ignoring_nan(Op::max));
  add(t, {"clamp.default", "clamp.Tensor"}, [](const Call& c) { return clamped(c, "min", "max"); });
  add(t, {"neg.default", "_neg_view.default"}, unary(Op::neg));
  add(t, {"abs.default"}, unary(Op::abs));
  add(t, {"sign.default"}, unary(sign));
  add(t, {"reciprocal.default"}, unary([](Value x) { return 1 / x; }));
  add(t, {"floor.default"}, rounded(Rounding::down));
  add(t, {"ceil.default"}, rounded(Rounding::up));
  add(t, {"trunc.default"}, rounded(Rounding::to_zero));
  add(t, {"round.default"}, rounded(Rounding::to_even));
}

void add_functions(Table& t) {
  for (const Op op : {Op::sqrt, Op::exp, Op::log, Op::erf, Op::tanh, Op::sin, Op::cos}) {
    add(t, {fmt::format("{}.default", name_of(op))}, unary(op));
  }
  for (const char* name : {"exp2", "log2", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh",
                           "acosh", "atanh", "erfc", "erfinv", "lgamma", "digamma", "i0"}) {
    add(t, {fmt::format("{}.default", name)}, library(name, {"self"}));
  }
  for (const char* name :
       {"bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "i0e", "i1", "i1e", "erfcx", "ndtri"}) {
    add(t, {fmt::format("special_{}.default", name)}, library(name, {"self"}));
  }
  for (const std::string name : {"i0", "i1", "k0", "k1"}) {
    add(t, {"special_modified_bessel_" + name + ".default"}, library(name, {"self"}));
    if (name[0] == 'k')
      add(t, {"special_scaled_modified_bessel_" + name + ".default"}, library(name + "e", {"x"}));
  }
  for (const char* name : {"atan2", "hypot", "igamma", "igammac"})
    add(t, {fmt::format("{}.default", name)}, library(name, {"self", "other"}));
  add(t, {"special_zeta.default", "special_zeta.self_scalar", "special_zeta.other_scalar"},
      library("zeta", {"self", "other"}));
  add(t, {"polygamma.default"}, [](const Call& c) {
    const Sym order = c.size("n");
    if (order == 0 || order == 1) return library(order == 0 ? "digamma" : "trigamma", {"self"})(c);
    return library("polygamma", {"n", "self"})(c);
  });
  add(t, {"special_spherical_bessel_j0.default"}, [](const Call& c) {
    const Value x = c.operand("x");
    const Value zero = number_like(x, 0);
    return where(equal(x, zero), zero + 1, where(equal(1 / x, zero), zero, pointwise(Op::sin, {x}) / x));
  });
  add(t, {"logaddexp.default"}, binary(Op::log_add_exp));
  add(t, {"rsqrt.default"}, unary(rsqrt));
  add(t, {"log1p.default"}, unary(log1p));
  add(t, {"expm1.default"}, unary(expm1));
  add(t, {"angle.default"}, unary([](Value x) {
        return where(is_nan(x), x, cast(less(x, number_like(x, 0)), x.dtype()) * std::numbers::pi);
      }));
}

void add_polynomials(Table& t) {
  for (const Function& polynomial : functions()) {
    const std::string name(polynomial.name);
    if (name.find("_polynomial_") == std::string::npos) continue;
    for (const char* overload : {".default", ".x_scalar", ".n_scalar"}) {
      add(t, {fmt::format("special_{}{}", name, overload)}, library(name, {"x", "n"}));
      if (!name.starts_with("chebyshev")) continue;
      add(t, {fmt::format("special_shifted_{}{}", name, overload)},
          [name](const Call& c) { return function(name, {c.operand("x") * 2 + -1, c.operand("n")}); });
    }
  }
}

void add_activations(Table& t) {
  add(t, {"hardtanh.default"}, [](const Call& c) { return clamped(c, "min_val", "max_val"); });
  add(t, {"relu.default"}, unary(relu));
  add(t, {"sigmoid.default"}, unary(sigmoid));
  add(t, {"silu.default"}, unary(silu));
  add(t, {"hardswish.default"}, unary(hard_swish));
  add(t, {"hardsigmoid.default"}, unary([](Value x) { return hard_sigmoid(x, 1.0 / 6, 0.5); }));
  add(t, {"leaky_relu.default"},
      [](const Call& c) { return leaky_relu(c.wide("self"), c.real("negative_slope")); });
  add(t, {"gelu.default"}, [](const Call& c) { return gelu(c.wide("self"), c.text("approximate")); });
}

void add_logic(Table& t) {
  add(t, {"eq.Tensor", "eq.Scalar"}, [](const Call& c) { return compare(c, Op::equal, "self", "other"); });
  add(t, {"ne.Tensor", "ne.Scalar"},
      [](const Call& c) { return logical_not(compare(c, Op::equal, "self", "other")); });
  add(t, {"lt.Tensor", "lt.Scalar"}, [](const Call& c) { return compare(c, Op::less, "self", "other"); });
  add(t, {"gt.Tensor", "gt.Scalar"}, [](const Call& c) { return compare(c, Op::less, "other", "self"); });
  add(t, {"le.Tensor", "le.Scalar"},
      [](const Call& c) { return compare(c, Op::less_equal, "self", "other"); });
  add(t, {"ge.Tensor", "ge.Scalar"},
      [](const Call& c) { return compare(c, Op::less_equal, "other", "self"); });
  add(t, {"isnan.default"}, [](const Call& c) { return is_nan(c.tensor("self")); });
  add(t, {"signbit.default"}, [](const Call& c) { return sign_bit(c.tensor("self")); });
  for (const Op op : {Op::bit_and, Op::bit_or, Op::bit_xor}) {
    for (const char* overload : {"Tensor", "Scalar", "Scalar_Tensor"})
      add(t, {fmt::format("bitwise_{}.{}", name_of(op), overload)}, binary(op));
    add(t, {fmt::format("logical_{}.default", name_of(op))}, binary(op));
  }
  add(t, {"logical_not.default"}, unary(logical_not));
  add(t, {"bitwise_not.default"}, unary([](Value x) { return x ^ number_like(x, -1); }));
  add(t,
      {"bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_Scalar", "bitwise_left_shift.Scalar_Tensor",
       "__lshift__.Tensor", "__lshift__.Scalar"},
      shifted(Op::shift_left));
  add(t,
      {"bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_Scalar", "bitwise_right_shift.Scalar_Tensor",
       "__rshift__.Tensor", "__rshift__.Scalar"},
      shifted(Op::shift_right));
  add(t, {"where.self"}, [](const Call& c) {
    return where(c.operand("condition", DType::boolean), c.operand("self"), c.operand("other"));
  });
  add(t, {"masked_fill.Scalar", "masked_fill.Tensor"},
      [](const Call& c) { return where(c.tensor("mask"), c.operand("value"), c.operand("self")); });
}

}  // namespace

void add_pointwise(Table& t) {
  for (const auto family : {add_arithmetic, add_functions, add_polynomials, add_activations, add_logic})
    family(t);
}

}  // namespace strop::aten
