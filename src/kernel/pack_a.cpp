#include "kernel/pack_a.h"

#include "runtime/memory.h"

namespace strop {
namespace {

/// Of columns, that pay for a copy.
constexpr int64_t fewest_vectors = 4;

/// Taps share their pixels in windows that move by at most this many.
constexpr int64_t longest_stride = 4;

constexpr int64_t elements_of_a_line = cache_line_bytes / sizeof(float);

bool is_worth_copying(const Contraction& sum, const Target& target) {
  if (sum.b_is_constant || sum.multiplier.steps > 1 || sum.depth.empty() || sum.rows.empty() ||
      !pays_for_copy(hint_of(sum.column.extent), target))
    return false;
  const Var& step = sum.depth.back();
  const auto tests_step = [&](const Sym& condition) { return uses(condition, step); };
  const auto jumps = [&](const Scalar& access) {
    const Sym& offset = access->indices[0];
    return !stride_of(offset, step) || typical_stride(offset, step) >= elements_of_a_line;
  };
  return (sum.a->op == Op::when && std::ranges::any_of(sum.a->indices, tests_step)) ||
         std::ranges::any_of(loads_in(sum.a), jumps);
}

/// If the element depends on the two only through place × stride + tap, that becomes one axis in the place of
/// the later.
void join(KernelBuilder& builder, Copy& copy, const Var& place, const Var& tap) {
  if (!tap.extent.is_constant()) return;
  auto& [axes, element, indices] = copy;
  for (int64_t stride = 1; stride < tap.extent.constant() && stride <= longest_stride; ++stride) {
    const Var pixel = builder.local((place.extent - 1) * stride + tap.extent);
    const Scalar by_pixel = substitute(element, {{tap, pixel}, {place, 0}});
    if (substitute(by_pixel, {{pixel, Sym(place) * stride + tap}}) != element) continue;
    const auto [first, later] = std::minmax(
        {std::ranges::find(axes, place) - axes.begin(), std::ranges::find(axes, tap) - axes.begin()});
    axes[later] = pixel;
    indices[later] = Sym(place) * stride + tap;
    axes.erase(axes.begin() + first);
    indices.erase(indices.begin() + first);
    element = by_pixel;
    return;
  }
}

Copy copy_of(KernelBuilder& builder, const Contraction& sum) {
  Copy copy{sum.batch, sum.a, {}};
  for (const std::vector<Var>* axes : {&sum.rows, &sum.depth})
    copy.axes.insert(copy.axes.end(), axes->begin(), axes->end());
  std::erase_if(copy.axes, [&](const Var& axis) { return !uses(sum.a, axis) && !sum.depth.empty(); });
  copy.indices = as_indices(copy.axes);
  for (const Var& row : sum.rows) {
    for (const Var& step : sum.depth) {
      if (!contains(copy.axes, row) || !contains(copy.axes, step)) continue;
      const bool row_is_tap = hint_of(row.extent) <= hint_of(step.extent) && !sum.b_is_constant;
      join(builder, copy, row_is_tap ? step : row, row_is_tap ? row : step);
    }
  }
  return copy;
}

}  // namespace

Copy pixels_of(KernelBuilder& builder, Contraction sum) {
  sum.depth.pop_back();
  return copy_of(builder, sum);
}

bool pays_for_copy(int64_t columns, const Target& target) { return columns >= fewest_vectors * target.lanes; }

Scalar packed_a(KernelBuilder& builder, const Contraction& sum) {
  if (!is_worth_copying(sum, builder.target)) return sum.a;
  const Copy copy = copy_of(builder, sum);
  // Rows are an odd number of lines apart, which keeps them out of each other's cache sets.
  const auto inner = std::ranges::find_if(
      copy.axes, [&](const Var& axis) { return !contains(sum.batch, axis) && !contains(sum.rows, axis); });
  const Shape outer_extents = extents_of({copy.axes.begin(), inner});
  const Shape inner_extents = extents_of({inner, copy.axes.end()});
  const Sym pitch = (product(inner_extents) / (2 * elements_of_a_line) * 2 + 3) * elements_of_a_line;
  const auto offset_of = [&](const std::vector<Sym>& at) {
    const auto middle = at.begin() + length(outer_extents);
    return flatten({at.begin(), middle}, outer_extents) * pitch + flatten({middle, at.end()}, inner_extents);
  };
  const int buffer = builder.add_buffer(Storage::shared, product(outer_extents) * pitch, sum.a->dtype);
  builder.add_loops(
      {.axes = copy.axes, .stores = {{buffer, {offset_of(as_indices(copy.axes))}, copy.element}}},
      default_grain, false);
  return load(buffer, sum.a->dtype, {offset_of(copy.indices)});
}

}  // namespace strop
