#include "lower/sweep.h"

#include "kernel/access.h"
#include "kernel/tiles.h"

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

/// Each of `outer`, at `count` values of `axis` that are `step` apart.
Spots along(const Spots& outer, const Var& axis, const Sym& first, int count, int step) {
  Spots spots;
  for (const Spot& spot : outer) {
    for (int64_t i = 0; i < count; ++i) spots.emplace_back(spot).axes.emplace_back(axis, first + i * step);
  }
  return spots;
}

}  // namespace

Regs sweep(Emitter& emitter, const Spots& outer, const Var& axis, const Sym& start, const Sym& count,
           int together, const Regs& initial, const SweepBody& body) {
  const int lanes = emitter.target.lanes;
  const Regs after_whole = in_runs(
      emitter, count / lanes, together, initial, [&](const Sym& first, int size, const Regs& carried) {
        return body(along(outer, axis, start + first * lanes + emitter.lane, size, lanes), carried);
      });
  const Sym left = count % lanes;
  return emitter.loop(min(left, 1), after_whole, [&](const Sym&, const Regs& carried) {
    Spots spots = along(outer, axis, start + count / lanes * lanes + emitter.lane, 1, lanes);
    for (Spot& spot : spots) spot.predicate.lanes = emitter.holds(left - 1 - emitter.lane);
    return body(spots, carried);
  });
}

void for_each_spot(Emitter& emitter, const std::vector<Var>& axes, Footprint footprint,
                   const std::function<void(const Spots&)>& body) {
  std::vector<Var> outer = long_axes(axes);
  if (outer.empty()) {
    body({Spot()});
    return;
  }
  const Var column = outer.back();
  outer.pop_back();
  const Var row = outer.empty() ? Var{VarKind::local, -1} : outer.back();
  if (!outer.empty()) outer.pop_back();
  emitter.loops(outer, {}, [&](const Substitution& point) {
    in_runs(emitter, row.extent, footprint.rows, {}, [&](const Sym& first, int rows, const Regs&) {
      const Spots starts = row.extent == 1 ? Spots{{point}} : along({{point}}, row, first, rows, 1);
      return sweep(emitter, starts, column, 0, column.extent, footprint.vectors, {},
                   [&](const Spots& spots, const Regs&) {
                     body(spots);
                     return Regs();
                   });
    });
  });
}

int vectors_together(int cost, const Target& target) {
  constexpr int shortest_long_chain = 12;
  constexpr int most_cost = 400;           // of one step, which bounds the size of the code
  constexpr int registers_of_a_chain = 5;  // on Zen 3, 6 makes EfficientNet-B0 3% slower
  constexpr int most_chains = 4;
  if (cost < shortest_long_chain) return 1;
  return std::clamp(most_cost / cost, 1, std::min(target.registers / registers_of_a_chain, most_chains));
}

void finish_spots(Emitter& emitter, const Stage& stage, const Spots& spots, const Regs& sums) {
  const int most = vectors_together(cost_of(stage.stores[0].value), emitter.target);
  const int runs = static_cast<int>(ceil_div(length(spots), most));
  for (int run = 0; run < runs; ++run) {
    const int first = length(spots) * run / runs;
    emitter.code.interleave(length(spots) * (run + 1) / runs - first, [&](int n) {
      const auto& [axes, predicate] = spots[first + n];
      Point(emitter, axes, predicate, sums.empty() ? Reg::none : sums[first + n]).finish(stage);
    });
  }
}

}  // namespace strop
