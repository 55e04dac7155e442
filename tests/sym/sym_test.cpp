#include "support/harness.h"
#include "sym/formula_of.h"

namespace strop::test {
namespace {

const Var batch = size_var(0, 1, largest_size, 2);
const Var tokens = size_var(1, 1, largest_size, 5);

TEST(Sym, ARangeSettlesDivision) {
  const Var b{VarKind::axis, 0, batch};
  const Var t{VarKind::axis, 1, tokens};
  EXPECT_EQ((Sym(b) * tokens + t) / tokens, b);
  EXPECT_EQ((Sym(b) * tokens + t) % tokens, t);
  EXPECT_EQ(min(t, tokens), t);
}

TEST(Sym, FlatteningUndoesUnflattening) {
  for (const Shape& shape :
       {Shape{2, 7, 7}, Shape{batch, tokens, 12}, Shape{batch, (tokens + 1) / 2, tokens + 2}}) {
    const Var position{VarKind::axis, 0, product(shape)};
    EXPECT_EQ(to_string(flatten(unflatten(position, shape), shape)), "i0");
  }
}

TEST(Sym, AnAlignedVectorStaysContiguousUnderDivision) {
  const Var vector{VarKind::counter, 0, 24};
  const Var lane{VarKind::lane, 0, 16};
  const Sym column = Sym(vector) * 16 + lane;
  EXPECT_EQ(stride_of(column / 64 * 1000 + column % 64, lane), 1);
}

TEST(Sym, OverflowIsAnError) {
  EXPECT_THAT([] { return Sym(int64_t{1} << 40) * (int64_t{1} << 40); }, fails_with("overflows"));
  const Formula cube = formula_of(Sym(batch) * batch * batch);
  EXPECT_THAT([&] { return cube.evaluate(std::array{largest_size}); }, fails_with<InputError>("overflows"));
}

/// An expression built twice: through the simplifier, and as plain arithmetic at one point.
struct Twin {
  Sym form;
  int64_t value;
};

Twin random_expression(Random& random, const std::vector<Twin>& leaves, int depth) {
  if (depth == 0) {
    const int number = random.between(-8, 16);
    return random.one_in(3) ? Twin{number, number} : random.pick(leaves);
  }
  const Twin a = random_expression(random, leaves, depth - 1);
  const Twin b = random_expression(random, leaves, random.between(0, depth - 1));
  const int number = random.pick<int>({2, 3, 4, 6, 16});
  const Twin divisor = random.pick<Twin>(
      {{number, number}, {number, number}, leaves[0], {leaves[0].form + 1, leaves[0].value + 1}});
  switch (random.between(0, 7)) {
    case 0: return {a.form - b.form, a.value - b.value};
    case 1: return {a.form * divisor.form + b.form, a.value * divisor.value + b.value};
    case 2: return {a.form / divisor.form, floor_div(a.value, divisor.value)};
    case 3: return {a.form % divisor.form, floor_mod(a.value, divisor.value)};
    case 4: return {min(a.form, b.form), std::min(a.value, b.value)};
    case 5: return {max(a.form, b.form), std::max(a.value, b.value)};
    case 6: return {a.form * leaves[1].form, a.value * leaves[1].value};
    default: return {recombine(a.form + b.form), a.value + b.value};
  }
}

TEST(Sym, SimplifyingNeverChangesAValue) {
  const Var size = size_var(0, 1, 1000, 4);
  const std::vector<Var> all{
      size, {VarKind::axis, 1, size}, {VarKind::axis, 2, 4}, {VarKind::axis, 3, (size + 5) / 2}};
  for (int seed = 0; seed < 20000; ++seed) {
    Random random(seed);
    std::vector<Twin> leaves;
    const auto value_of = [&](const Var& variable) { return leaves.at(variable.id).value; };
    for (const Var& variable : all) {
      const int last = leaves.empty() ? 9 : static_cast<int>(evaluate(variable.extent, value_of)) - 1;
      leaves.push_back({variable, random.between(static_cast<int>(variable.min), last)});
    }
    const auto [form, value] = random_expression(random, leaves, 4);
    const Interval range = range_of(form);
    ASSERT_EQ(evaluate(form, value_of), value) << "seed " << seed << ": " << to_string(form);
    ASSERT_TRUE(range.min <= value && value <= range.max) << "seed " << seed;
    ASSERT_FALSE(never_negative(form - value - 1) || never_negative(value - 1 - form)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace strop::test
