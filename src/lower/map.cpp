#include <utility>

#include "kernel/access.h"
#include "lower/sweep.h"

namespace strop {
namespace {

/// Transposes a square of vectors. Each round of zipping its halves moves one bit of an element's row number
/// into its lane number.
Regs transposed(LoopBuilder& code, Regs rows) {
  const int count = length(rows);
  for (int round = 1; round < count; round *= 2) {
    Regs zipped;
    for (int i = 0; i < count; ++i) {
      zipped.push_back(code.pure({.code = Code::zip,
                                  .type = code.type_of(rows[0]),
                                  .operands = {rows[i / 2], rows[(count + i) / 2]},
                                  .value = {.integer = i % 2 * count / 2}}));
    }
    rows = std::move(zipped);
  }
  return rows;
}

/// A Map that reads along `row` and stores along its last axis, in squares that are transposed in registers.
void emit_transpose(Emitter& emitter, const Stage& stage, const Var& row) {
  const int lanes = emitter.target.lanes;
  std::vector<Var> outer = long_axes(stage.axes);
  const Var column = outer.back();
  outer.pop_back();
  std::erase(outer, row);
  Stage storing = stage;
  const Scalar value = std::exchange(storing.stores[0].value, accumulator(stage.stores[0].value->dtype));

  const auto inside = [&](const Var& axis, const Sym& index) {
    return axis.extent % lanes == 0 ? Reg::none : emitter.holds(axis.extent - 1 - index);
  };
  const auto emit_square = [&](const Substitution& point, const Sym& top, const Sym& left) {
    const auto at = [&](const Sym& down, const Sym& across) {
      Substitution axes = point;
      axes.insert(axes.end(), {{row, top + down}, {column, left + across}});
      return axes;
    };
    Regs vectors;
    for (int i = 0; i < lanes; ++i) {
      const Predicate predicate{inside(column, left + i), inside(row, top + emitter.lane)};
      vectors.push_back(
          emitter.code.splat(Point(emitter, at(emitter.lane, i), predicate).value(value), lanes));
    }
    vectors = transposed(emitter.code, vectors);
    for (int i = 0; i < lanes; ++i) {
      const Predicate predicate{inside(row, top + i), inside(column, left + emitter.lane)};
      Point(emitter, at(i, emitter.lane), predicate, vectors[i]).finish(storing);
    }
  };
  emitter.loops(outer, {}, [&](const Substitution& point) {
    emitter.loop(ceil_div(row.extent, lanes), [&](const Sym& i) {
      emitter.loop(ceil_div(column.extent, lanes),
                   [&](const Sym& j) { emit_square(point, i * lanes, j * lanes); });
    });
  });
}

/// Computes a vector for each value of the last axis, and stores their lanes in turn.
void emit_interleaved(Emitter& emitter, const Stage& stage) {
  LoopBuilder& code = emitter.code;
  const int lanes = emitter.target.lanes;
  std::vector<Var> outer = long_axes(stage.axes);
  const Var last = outer.back();
  outer.pop_back();
  const int64_t count = last.extent.constant();
  const Store& whole = stage.stores[0];
  for_each_register_tile(emitter, outer, {}, [&](const VectorPoints& vector_points) {
    const auto& [axes, predicate] = vector_points[0];
    Regs values;
    for (int64_t i = 0; i < count; ++i) {
      const Scalar value = substitute(whole.value, {{last, i}});
      values.push_back(code.splat(Point(emitter, axes, predicate).value(value), lanes));
    }
    const Sym first = substitute(substitute(whole.indices[0], axes), {{last, 0}, {emitter.lane, 0}});
    for (int64_t i = 0; i < count; ++i) {
      const auto part_of = [&](const Regs& all) {
        return code.pure({.code = Code::interleave,
                          .type = code.type_of(all[0]),
                          .operands = all,
                          .value = {.integer = i}});
      };
      Predicate own{.may_be_empty = true};
      if (predicate.lanes != Reg::none) own.lanes = part_of(Regs(count, predicate.lanes));
      Store store = whole;
      store.indices = {first + i * lanes + emitter.lane};
      Point(emitter, axes, own).store(store, part_of(values));
    }
  });
}

}  // namespace

void emit_map(Emitter& emitter, const Stage& stage) {
  if (const std::optional<Var> row = transposed_axis(stage, emitter.target.lanes)) {
    emit_transpose(emitter, stage, *row);
    return;
  }
  if (interleaves(stage, emitter.target.lanes)) {
    emit_interleaved(emitter, stage);
    return;
  }
  const int cost = length(stage.stores) <= most_results ? cost_of(stage.stores[0].value) : 0;
  const int wish = stage.vectorization.vectors;
  for_each_register_tile(
      emitter, stage.axes, {.vectors = wish != 0 ? wish : vectors_together(cost, emitter.target)},
      [&](const VectorPoints& vector_points) { store_tile(emitter, stage, vector_points); });
}

}  // namespace strop
