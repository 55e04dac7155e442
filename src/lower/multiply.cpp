#include "lower/multiply.h"

#include "lower/real.h"

namespace strop {
namespace {

using Kind = Multiplier::Kind;

bool has_instruction(const Target& target, Kind kind) {
  if (!target.emulator.empty()) return false;
  switch (kind) {
    case Kind::vpdpbusd: return target.has_vnni;
    case Kind::vpmaddubsw: return target.rates.int7 > target.rates.int16 && !target.is_arm();
    case Kind::vdpbf16ps: return target.has_bf16;
    case Kind::sdot: return target.has_sdot;
    default: return true;
  }
}

/// Value number `step` of a word.
Reg value_in(Whole word, DType dtype, int64_t step) {
  const int64_t bits = 8L * size_of(dtype);
  const Whole highest = word << (32 - bits * (step + 1));
  if (is_float(dtype)) return from_bits(highest & -(1 << bits)).reg;
  const Whole value = highest >> (32 - bits);
  return (is_unsigned(dtype) ? value & ((1 << bits) - 1) : value).reg;
}

}  // namespace

Reg emit_multiply_add(LoopBuilder& builder, const Target& target, const Multiplier& multiplier, Reg left,
                      Reg right, Reg sum) {
  if (multiplier.kind == Kind::fma) {
    return is_float(multiplier.sum) ? builder.apply(Op::fma, {left, right, sum})
                                    : builder.apply(Op::add, {sum, builder.apply(Op::mul, {left, right})});
  }
  if (has_instruction(target, multiplier.kind)) {
    if (multiplier.steps * size_of(multiplier.b) == 2)
      right = builder.convert(Code::convert, right, Element::int16);
    return builder.pure(
        {.code = Code::dot,
         .type = builder.type_of(sum),
         .operands = {sum, builder.splat(left, target.lanes), builder.splat(right, target.lanes)},
         .value = {.integer = static_cast<int64_t>(multiplier.kind)}});
  }
  for (int step = 0; step < multiplier.steps; ++step) {
    const Reg product = builder.apply(Op::mul, {value_in({&builder, left}, multiplier.a, step),
                                                value_in({&builder, right}, multiplier.b, step)});
    sum = builder.apply(Op::add, {sum, product});
  }
  return sum;
}

}  // namespace strop
