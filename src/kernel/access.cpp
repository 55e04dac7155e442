#include "kernel/access.h"

#include "kernel/group.h"

namespace strop {
namespace {

bool looks_up_by(const Scalar& access, const Var& axis) {
  return std::ranges::any_of(access->operands, [&](const Scalar& lookup) { return uses(lookup, axis); });
}

}  // namespace

std::vector<Var> long_axes(std::vector<Var> axes) {
  std::erase_if(axes, [](const Var& axis) { return axis.extent == 1; });
  return axes;
}

std::optional<Var> axis_across(const Stage& stage, int lanes) {
  std::vector<Scalar> loads = loads_in(stage.term);
  const std::vector<Var> reduced = long_axes(stage.reduced);
  const std::vector<Var> kept = long_axes(stage.axes);
  // The data decides, and not a table of weights, which has fewer axes.
  std::ranges::stable_sort(loads, std::greater(), [&](const Scalar& x) {
    return std::ranges::count_if(kept, [&](const Var& axis) { return uses(x, axis); });
  });
  const auto fills_vectors = [&](const Var& axis) { return 2 * range_of(axis.extent).max >= lanes; };
  // Where an axis picks rows of a table, vectors along those rows need one lookup and no gather.
  const auto picks_rows = [&](const Var& axis) {
    return !kept.empty() && fills_vectors(kept.back()) && std::ranges::any_of(loads, [&](const Scalar& x) {
      return looks_up_by(x, axis) && !looks_up_by(x, kept.back()) &&
             stride_of(x->indices[0], kept.back()) == 1;
    });
  };
  const auto runs_along = [&](const Var& axis, int64_t longest_stride) {
    const auto access =
        std::ranges::find_if(loads, [&](const Scalar& x) { return uses(x->indices[0], axis); });
    if (access == loads.end()) return false;
    const Sym& offset = (*access)->indices[0];
    // A filter that slides along a long result needs no sums across lanes.
    const bool slides =
        !kept.empty() && stride_of(offset, kept.back()) == 1 && hint_of(kept.back().extent) >= lanes;
    const Sym stride = stride_of(offset, axis).value_or(0);
    const bool is_short =
        stride.is_constant() && stride.constant() >= 1 && stride.constant() <= longest_stride;
    const bool is_nearest =
        stride == 1 || kept.empty() || typical_stride(offset, kept.back()) > longest_stride;
    return is_short && is_nearest && fills_vectors(axis) && !picks_rows(axis) && !slides;
  };
  auto along = std::ranges::find_if(reduced, [&](const Var& axis) { return runs_along(axis, 1); });
  if (along == reduced.end())
    along = std::ranges::find_if(reduced,
                                 [&](const Var& axis) { return runs_along(axis, longest_picked_stride); });
  const VectorAxis wish = kept.empty() ? reduced_axis : stage.vectorization.axis;
  if (along != reduced.end() && wish != result_axis) return *along;
  return wish == reduced_axis && !reduced.empty() ? std::optional(reduced.back()) : std::nullopt;
}

std::optional<Var> sliding_tap(const Stage& stage) {
  const std::vector<Var> axes = long_axes(stage.axes);
  if (stage.kind() != StageKind::reduce || !stage.siblings.empty() || axes.size() < 2) return std::nullopt;
  for (const Scalar& access : loads_in(stage.term)) {
    const int64_t step = typical_stride(access->indices[0], axes.end()[-2]);
    for (const Var& tap : long_axes(stage.reduced)) {
      const int64_t stride = typical_stride(access->indices[0], tap);
      if (step == 0 || stride == 0 || !tap.extent.is_constant()) continue;
      if (step < stride * tap.extent.constant() && stride <= 4 * step) return tap;  // it may be dilated
    }
  }
  return std::nullopt;
}

bool is_window(const Stage& stage) {
  const auto slides = [&](const Sym& index) {
    const auto is_used = [&](const Var& axis) { return uses(index, axis); };
    return std::ranges::any_of(stage.axes, is_used) && std::ranges::any_of(stage.reduced, is_used);
  };
  return stage.kind() == StageKind::reduce &&
         std::ranges::any_of(loads_in(stage.term), [&](const Scalar& access) {
           return std::ranges::any_of(access->indices, slides);
         });
}

std::optional<Var> transposed_axis(const Stage& stage, int lanes) {
  constexpr int most_cost = 8;  // its code is repeated for each lane
  const std::vector<Var> axes = long_axes(stage.axes);
  if (stage.term || stage.order != Order::at_end || stage.stores.size() != 1 || axes.size() < 2)
    return std::nullopt;
  const Store& store = stage.stores[0];
  const auto is_long = [&](const Var& axis) { return 2 * range_of(axis.extent).max > lanes; };
  if (store.value->dtype == DType::boolean || cost_of(store.value) > most_cost || !is_long(axes.back()))
    return std::nullopt;
  const auto gathers_along = [loads = loads_in(stage)](const Var& axis) {
    return std::ranges::any_of(loads, [&](const Scalar& x) {
      return uses(x, axis) && (!x->operands.empty() || stride_of(x->indices[0], axis) != 1);
    });
  };
  if (!gathers_along(axes.back()) || stride_of(store.indices[0], axes.back()) != 1) return std::nullopt;
  const auto found = std::ranges::find_if(axes, [&](const Var& axis) {
    return uses(store.value, axis) && is_long(axis) && !gathers_along(axis);
  });
  return found != axes.end() ? std::optional(*found) : std::nullopt;
}

bool interleaves(const Stage& stage, int lanes) {
  constexpr int most_cost = 400;
  constexpr int longest_picked_axis = 4;
  const std::vector<Var> axes = long_axes(stage.axes);
  if (stage.kind() != StageKind::map || stage.stores.size() != 1 || axes.size() < 2) return false;
  const Store& store = stage.stores[0];
  const Var& last = axes.back();
  const Var& row = axes.end()[-2];
  const int64_t count = last.extent.constant();
  const auto is_within_row = [&](const Sym& condition) {
    return uses(condition, row) || uses(condition, last);
  };
  if (!last.extent.is_constant() || count < 2 || count > longest_interleaved_axis ||
      2 * range_of(row.extent).max < lanes || count * cost_of(store.value) > most_cost ||
      std::ranges::any_of(store.conditions, is_within_row) || store.value->dtype == DType::boolean ||
      stride_of(store.indices[0], last) != 1 || stride_of(store.indices[0], row) != count)
    return false;
  bool reads_runs = true;
  for (const Scalar& access : loads_in(stage)) {
    if (looks_up_by(access, row) && !looks_up_by(access, last)) return false;
    if (uses(access, last) && stride_of(access->indices[0], last) != 1) reads_runs = false;
  }
  return !reads_runs || (count <= longest_picked_axis && 2 * count <= lanes) ||
         any_part(store.value,
                  [&](const Scalar& x) { return x->op == Op::when && uses(x, last) && count < lanes; });
}

Scalar segment_length(const Stage& stage) {
  const Scalar& term = stage.term;
  if (stage.kind() != StageKind::reduce || !stage.siblings.empty() || stage.reduced.size() != 1 ||
      term->op != Op::select || term->operands[2] != identity_of(stage.combine, term->dtype))
    return {};
  const Scalar& test = term->operands[0];
  const Var& step = stage.reduced[0];
  const bool is_bounded = test->op == Op::less && test->operands[0] == index_value(step) &&
                          !uses(test->operands[1], step) && !loads_in(test).empty();
  return is_bounded ? test->operands[1] : Scalar();
}

}  // namespace strop
