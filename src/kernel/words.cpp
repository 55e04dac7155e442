#include "kernel/words.h"

#include "ir/bounds.h"
#include "kernel/pack_a.h"

namespace strop {
namespace {

/// The load of a word of the A operand where it lies. Empty if the operand is computed, if its steps are not
/// side by side, or if its padding begins or ends along them, perhaps within a word.
Scalar words_in_place(const Contraction& sum, const Var& word) {
  const Var& axis = sum.depth.back();
  const int steps = sum.multiplier.steps;
  const Scalar factor = unwidened(sum.a);
  const bool is_padded = pads_with_zeros(factor);
  const Scalar element = is_padded ? factor->operands[0] : factor;
  const std::vector<Sym> conditions = is_padded ? factor->indices : std::vector<Sym>();
  const auto cuts_words = [&](const Sym& condition) { return uses(condition, axis); };
  if (!is_plain_load(element) || element->dtype != sum.multiplier.a ||
      std::ranges::any_of(conditions, cuts_words))
    return {};
  const Sym start = element->indices[0] - axis;
  if (uses(start, axis) || start % steps != 0 || axis.extent % steps != 0) return {};
  return when(conditions, load(element->tensor, DType::int32, {start / steps + word}),
              literal(DType::int32, 0.0));
}

/// Adds the kernel that packs each pixel's words. A first layer's few lie in planes, so that vectors can run
/// along its lines.
Scalar packed_words(KernelBuilder& builder, const Contraction& sum, const Var& word) {
  auto [axes, value, indices] = pixels_of(builder, sum);
  const ptrdiff_t place = 2 * hint_of(word.extent) <= builder.target.lanes ? 0 : std::ssize(axes);
  axes.insert(axes.begin() + place, word);
  indices.insert(indices.begin() + place, word);
  const Shape extents = extents_of(axes);
  const int buffer = builder.add_buffer(Storage::shared, product(extents), DType::int32);
  const Scalar words = word_at(value, sum.multiplier.a, sum.depth.back(), word, sum.multiplier.steps);
  builder.add_loops({.axes = axes, .stores = {{buffer, {flatten(as_indices(axes), extents)}, words}}},
                    default_grain, false);
  return load(buffer, DType::int32, {flatten(indices, extents)});
}

}  // namespace

Scalar word_at(const Scalar& factor, DType dtype, const Var& axis, const Var& word, int steps) {
  std::vector<Scalar> values;
  for (int i = 0; i < steps; ++i) {
    const Sym step = Sym(word) * steps + i;
    const Scalar value = substitute(factor, {{axis, step}});
    values.push_back(
        axis.extent % steps == 0 ? value : when({axis.extent - 1 - step}, value, literal(value->dtype, 0.0)));
  }
  return word_of(values, dtype);
}

Contraction in_words(KernelBuilder& builder, Contraction sum) {
  const int steps = sum.multiplier.steps;
  if (sum.depth.empty()) sum.depth.push_back(builder.local(1));
  const Var word = builder.local(ceil_div(sum.depth.back().extent, steps));
  const Scalar in_place = words_in_place(sum, word);
  sum.a = in_place ? in_place : packed_words(builder, sum, word);
  sum.b = word_at(sum.b, sum.multiplier.b, sum.depth.back(), word, steps);
  sum.depth.back() = word;
  return sum;
}

}  // namespace strop
