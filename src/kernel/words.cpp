#include "kernel/words.h"

#include "ir/bounds.h"

namespace strop {
namespace {

/// A factor that is one load, which may be padded with zeros.
struct Access {
  Scalar element;
  std::vector<Sym> conditions{};

  /// The load of a word that takes its place, with the same padding.
  Scalar instead(int buffer, const Sym& offset) const {
    return when(conditions, load(buffer, DType::int32, {offset}), literal(DType::int32, 0.0));
  }
};

/// Nothing if the factor is computed, or if its padding begins or ends along `axis`, perhaps within a word.
std::optional<Access> access_of(const Scalar& factor, const Var& axis) {
  Access access{unwidened(factor)};
  if (pads_with_zeros(access.element)) access = {access.element->operands[0], access.element->indices};
  const auto cuts_words = [&](const Sym& condition) { return uses(condition, axis); };
  const bool is_plain = access.element->op == Op::load && access.element->operands.empty();
  return is_plain && std::ranges::none_of(access.conditions, cuts_words) ? std::optional(access)
                                                                         : std::nullopt;
}

/// Finds the cheapest way to read an A operand as words.
class AOperand {
 public:
  AOperand(KernelBuilder& builder, const Contraction& sum, Var word)
      : builder_(builder),
        sum_(sum),
        axis_(sum.depth.back()),
        word_(std::move(word)),
        steps_(sum.multiplier.steps) {}

  Scalar in_words() {
    const std::optional<Access> access = access_of(sum_.a, axis_);
    if (!access) return packed_by_rows();
    const Sym start = access->element->indices[0] - axis_;
    const bool are_words = access->element->dtype == sum_.multiplier.a && !uses(start, axis_) &&
                           start % steps_ == 0 && axis_.extent % steps_ == 0;
    if (are_words) return access->instead(access->element->tensor, start / steps_ + word_);
    const Scalar packed = packed_like_its_tensor(*access);
    return packed ? packed : packed_by_rows();
  }

 private:
  /// Adds a kernel that stores the words of `factor`, and returns their buffer.
  int pack(const Scalar& factor, const std::vector<Var>& axes) {
    const int buffer = builder_.add_buffer(Storage::shared, product(extents_of(axes)), DType::int32);
    const Store store{buffer,
                      {flatten(as_indices(axes), extents_of(axes))},
                      word_at(factor, sum_.multiplier.a, axis_, word_, steps_)};
    builder_.add_loops({.axes = axes, .stores = {store}}, default_grain, false);
    return buffer;
  }

  /// Where the sum runs along one whole dimension, as over a first layer's three channels. Overlapping
  /// windows then share their words. Empty if it does not, or if it is one tile of a pipeline.
  Scalar packed_like_its_tensor(const Access& access) {
    const GroupTensor& tensor = builder_.group.tensors[access.element->tensor];
    for (const Scalar& logical : loads_in(builder_.group.stages[0].term)) {
      const std::vector<Sym>& indices = logical->indices;
      const auto along = std::ranges::find(indices, Sym(axis_));
      if (logical->tensor != access.element->tensor || uses_kind(indices, VarKind::work_item) ||
          offset_in(tensor, indices) != access.element->indices[0] || along == indices.end() ||
          tensor.shape[along - indices.begin()] != axis_.extent ||
          std::ranges::count_if(indices, [&](const Sym& index) { return uses(index, axis_); }) != 1) {
        continue;
      }
      std::vector<Var> axes;
      std::vector<Sym> source(indices.size());
      std::vector<Sym> read_at;
      for (const int dimension : tensor.order) {
        const bool is_summed = indices[dimension] == axis_;
        axes.push_back(is_summed ? word_ : builder_.local(tensor.shape[dimension]));
        source[dimension] = is_summed ? axis_ : axes.back();
        read_at.push_back(is_summed ? Sym(word_) : indices[dimension]);
      }
      const Scalar element = load(logical->tensor, logical->dtype, {offset_in(tensor, source)});
      return access.instead(pack(cast(element, sum_.a->dtype), axes), flatten(read_at, extents_of(axes)));
    }
    return {};
  }

  /// Always possible, but a convolution's windows are written out.
  Scalar packed_by_rows() {
    std::vector<Var> axes;
    for (const std::vector<Var>* some : {&sum_.batch, &sum_.rows, &sum_.depth}) {
      std::ranges::copy_if(*some, std::back_inserter(axes),
                           [&](const Var& axis) { return axis != axis_ && uses(sum_.a, axis); });
    }
    axes.push_back(word_);
    return Access().instead(pack(sum_.a, axes), flatten(as_indices(axes), extents_of(axes)));
  }

  KernelBuilder& builder_;
  const Contraction& sum_;
  Var axis_;
  Var word_;
  int steps_;
};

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
  sum.a = AOperand(builder, sum, word).in_words();
  sum.b = word_at(sum.b, sum.multiplier.b, sum.depth.back(), word, steps);
  sum.depth.back() = word;
  return sum;
}

}  // namespace strop
