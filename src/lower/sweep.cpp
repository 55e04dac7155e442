#include "lower/sweep.h"

#include "kernel/access.h"
#include "kernel/tiles.h"
#include "lower/maths.h"

namespace strop {
namespace {

using RunBody = std::function<Regs(const Sym& first, int size, const Regs& carried)>;

/// Covers [0, count) exactly, with runs of at most `most`.
Regs in_runs(Emitter& emitter, const Sym& count, int most, const Regs& initial, const RunBody& body) {
  const RowCover cover = cover_rows_exactly(count, most);
  const Regs after_whole = emitter.loop(
      cover.whole, initial, [&](const Sym& i, const Regs& carried) { return body(i * most, most, carried); });
  return emitter.loop(cover.short_count, after_whole, [&](const Sym& i, const Regs& carried) {
    return body(cover.whole * most + i * cover.short_rows, cover.short_rows, carried);
  });
}

/// The same, with the first run and the last outside the loops. Conditions on a position then fold: those at
/// a border because it is a constant, and the others by its range.
void in_peeled_runs(Emitter& emitter, int64_t count, int most, const RunBody& body) {
  const int64_t runs = ceil_div(count, most);
  const auto size = static_cast<int>(ceil_div(count, runs));
  const int64_t border = count - (runs - 2) * size;  // what the first and the last share
  body(0, static_cast<int>(runs == 1 ? count : border - border / 2), {});
  if (runs == 1) return;
  emitter.loop(runs - 2, [&](const Sym& i) { body(border - border / 2 + i * size, size, {}); });
  body(count - border / 2, static_cast<int>(border / 2), {});
}

/// Each of `outer`, at `count` values of `axis` that are `step` apart.
VectorPoints along(const VectorPoints& outer, const Var& axis, const Sym& first, int count, int step) {
  VectorPoints vector_points;
  for (const VectorPoint& vector_point : outer) {
    for (int64_t i = 0; i < count; ++i)
      vector_points.emplace_back(vector_point).axes.emplace_back(axis, first + i * step);
  }
  return vector_points;
}

}  // namespace

Regs sweep(Emitter& emitter, const VectorPoints& outer, const Var& axis, const Sym& start, const Sym& count,
           int together, const Regs& initial, const SweepBody& body) {
  const int lanes = emitter.target.lanes;
  const Regs after_whole = in_runs(
      emitter, count / lanes, together, initial, [&](const Sym& first, int size, const Regs& carried) {
        return body(along(outer, axis, start + first * lanes + emitter.lane, size, lanes), carried);
      });
  const Sym left = count % lanes;
  return emitter.loop(min(left, 1), after_whole, [&](const Sym&, const Regs& carried) {
    VectorPoints vector_points = along(outer, axis, start + count / lanes * lanes + emitter.lane, 1, lanes);
    for (VectorPoint& vector_point : vector_points)
      vector_point.predicate.lanes = emitter.holds(left - 1 - emitter.lane);
    return body(vector_points, carried);
  });
}

void for_each_register_tile(Emitter& emitter, const std::vector<Var>& axes, RegisterTile tile,
                            const std::function<void(const VectorPoints&)>& body) {
  std::vector<Var> outer = long_axes(axes);
  if (outer.empty()) {
    body({VectorPoint()});
    return;
  }
  const Var column = outer.back();
  outer.pop_back();
  const Var row = outer.empty() ? Var{VarKind::local, -1} : outer.back();
  if (!outer.empty()) outer.pop_back();
  emitter.loops(outer, {}, [&](const Substitution& point) {
    const auto emit_rows = [&](const Sym& first, int rows, const Regs&) {
      const VectorPoints starts =
          row.extent == 1 ? VectorPoints{{point}} : along({{point}}, row, first, rows, 1);
      return sweep(emitter, starts, column, 0, column.extent, tile.vectors, {},
                   [&](const VectorPoints& vector_points, const Regs&) {
                     body(vector_points);
                     return Regs();
                   });
    };
    if (tile.peels_borders && row.extent.is_constant() && row.extent.constant() > 0) {
      in_peeled_runs(emitter, row.extent.constant(), tile.rows, emit_rows);
    } else {
      in_runs(emitter, row.extent, tile.rows, {}, emit_rows);
    }
  });
}

Reg combine_lanes(LoopBuilder& code, Op combine, Reg x) {
  for (int distance = code.type_of(x).lanes / 2; distance > 0; distance /= 2) {
    const Reg turned = code.pure(
        {.code = Code::rotate, .type = code.type_of(x), .operands = {x}, .value = {.integer = distance}});
    x = emit_operation(code, combine, {x, turned});
  }
  return code.apply(Code::first_lane, {x});
}

Sym longest_segment(Emitter& emitter, const Stage& stage, const VectorPoints& vector_points) {
  LoopBuilder& code = emitter.code;
  const Sym& most = stage.reduced[0].extent;
  std::set<Reg> lengths;
  for (const auto& [axes, predicate] : vector_points)
    lengths.insert(Point(emitter, axes, predicate).value(segment_length(stage)));
  Reg longest = code.integer(0);
  for (const Reg length : lengths) {
    const int lanes = code.type_of(length).lanes;
    for (int lane = 0; lane < lanes && emitter.target.gpu; ++lane)
      longest = emit_operation(code, Op::max, {longest, code.lanes_from(length, lane, 1)});
    if (!emitter.target.gpu)
      longest = emit_operation(code, Op::max, {longest, combine_lanes(code, Op::max, length)});
  }
  return emitter.variable_for(emit_operation(code, Op::min, {longest, emitter.index(most)}), most + 1);
}

int vectors_together(int cost, const Target& target) {
  constexpr int shortest_long_chain = 12;
  constexpr int most_cost = 400;           // of one step, which bounds the size of the code
  constexpr int registers_of_a_chain = 5;  // on Zen 3, 6 makes EfficientNet-B0 3% slower
  constexpr int most_chains = 4;
  if (cost < shortest_long_chain) return 1;
  return std::clamp(most_cost / cost, 1, std::min(target.registers / registers_of_a_chain, most_chains));
}

void store_tile(Emitter& emitter, const Stage& stage, const VectorPoints& vector_points, const Regs& sums) {
  const int most = vectors_together(cost_of(stage.stores[0].value), emitter.target);
  const int runs = static_cast<int>(ceil_div(length(vector_points), most));
  for (int run = 0; run < runs; ++run) {
    const int first = length(vector_points) * run / runs;
    emitter.code.interleave(length(vector_points) * (run + 1) / runs - first, [&](int n) {
      const auto& [axes, predicate] = vector_points[first + n];
      Point(emitter, axes, predicate, sums.empty() ? Reg::none : sums[first + n]).finish(stage);
    });
  }
}

}  // namespace strop
