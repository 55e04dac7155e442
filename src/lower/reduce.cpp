#include "kernel/access.h"
#include "kernel/group.h"
#include "lower/maths.h"
#include "lower/sweep.h"

namespace strop {
namespace {

/// Windows up to this size are unrolled.
constexpr int64_t most_unrolled_terms = 16;

/// A float sum starts afresh after this many terms in a lane, so that a long one does not drift.
constexpr int64_t terms_per_block = 256;

/// Partial results along a reduced axis, which hide the latency of combining. An axis of fewer than
/// `vectors_for_chains` has one.
constexpr int chains_across = 4;
constexpr int64_t vectors_for_chains = 8;

/// A window reads several rows of one page side by side, which the processor's own prefetching cannot follow.
/// On Zen 3, fetching this far ahead makes a pool over 100 MB two to three times as fast.
constexpr int64_t bytes_ahead_of_a_window = 4096;
constexpr int64_t longest_window_step = 4;

/// Every step has several sums, with one for each spot. Where vectors run along the result, the spots are
/// neighbours in it; those of a window share their loads. Otherwise they are parts of one total.
class ReduceEmitter {
 public:
  ReduceEmitter(Emitter& emitter, const Stage& stage)
      : emitter_(emitter),
        code_(emitter.code),
        stage_(stage),
        reduced_(long_axes(stage.reduced)),
        across_(axis_across(stage, emitter.target.lanes)) {}

  void emit() {
    if (across_) {
      emit_across(*across_);
      return;
    }
    const int sums = emitter_.target.registers / 4;  // the rest hold inputs and weights
    const int cost = cost_of(stage_.term);
    Footprint footprint{.vectors =
                            cost > most_unrolled_terms ? vectors_together(cost, emitter_.target) : sums};
    if (const std::optional<Var> tap = sliding_tap(stage_)) {
      bring_last(*tap);
      footprint = {.rows = footprint.vectors};
    }
    for_each_spot(emitter_, stage_.axes, footprint, [&](const Spots& spots) {
      for (const Scalar& access : loads_in(stage_.term)) prefetch_window(access, spots);
      finish_spots(emitter_, stage_, spots, accumulate(spots, 0, identities(spots.size())));
    });
  }

 private:
  /// Fetches the rows that later windows will read, if `access` reads a window of a plane.
  void prefetch_window(const Scalar& access, const Spots& spots) {
    const std::vector<Var> axes = long_axes(stage_.axes);
    if (!emitter_.is_distant(access->tensor) || !access->operands.empty() || axes.size() < 2) return;
    const Sym& offset = access->indices[0];
    const auto stride = [&](const Var& axis) { return typical_stride(offset, axis); };
    const auto tap_along = [&](const Var& axis) {
      return std::ranges::find_if(reduced_, [&](const Var& tap) {
        return stride(tap) > 0 && stride(tap) <= stride(axis) &&
               stride(axis) <= longest_window_step * stride(tap);
      });
    };
    const Var& down = axes.end()[-2];
    const auto tap = tap_along(down);
    if (tap == reduced_.end() || tap_along(axes.back()) == reduced_.end()) return;
    for (const Spot& spot : spots) {
      for (int64_t row = 0; row < stride(down) / stride(*tap); ++row) {
        Substitution point = spot.axes;
        for (const Var& axis : stage_.reduced) point.emplace_back(axis, axis == *tap ? row : 0);
        const Sym ahead = offset + bytes_ahead_of_a_window / size_of(access->dtype);
        const Reg address = Point(emitter_, point).address(access->tensor, ahead, access->dtype);
        code_.effect({.code = Code::prefetch, .operands = {address}, .value = {.integer = 1}});
      }
    }
  }

  void bring_last(const Var& axis) {
    const auto found = std::ranges::find(reduced_, axis);
    std::rotate(found, found + 1, reduced_.end());
  }

  void emit_across(const Var& axis) {
    bring_last(axis);
    const int lanes = emitter_.target.lanes;
    const bool is_long = range_of(axis.extent).max >= vectors_for_chains * lanes;
    emitter_.loops(stage_.axes, {}, [&](const Substitution& point) {
      Regs sums = accumulate({{point}}, 0, identities(is_long ? chains_across : 1));
      for (size_t half = sums.size() / 2; half > 0; half /= 2) {
        for (size_t i = 0; i < half; ++i) sums[i] = combine(sums[i], sums[i + half]);
      }
      Reg sum = sums[0];
      for (int distance = lanes / 2; distance > 0; distance /= 2) {
        sum = combine(sum, code_.pure({.code = Code::rotate,
                                       .type = code_.type_of(sum),
                                       .operands = {sum},
                                       .value = {.integer = distance}}));
      }
      Point(emitter_, point, {}, code_.apply(Code::first_lane, {sum})).finish(stage_);
    });
  }

  Regs identities(size_t count) {
    const Type type{element_of(stage_.term->dtype), emitter_.target.lanes};
    return Regs(count, code_.constant(type, identity_of(stage_.combine, stage_.term->dtype)->value));
  }

  Reg combine(Reg total, Reg term) { return emit_operation(code_, stage_.combine, {total, term}); }

  Regs combine(Regs totals, const Regs& terms) {
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = combine(totals[i], terms[i]);
    return totals;
  }

  bool is_float_sum() const { return stage_.combine == Op::add && is_float(stage_.term->dtype); }

  /// Adds the term at each spot to its sum.
  Regs add_terms(const Spots& spots, Regs sums) {
    const Scalar& term = stage_.term;
    code_.interleave(length(spots), [&](int n) {
      const auto& [axes, predicate] = spots[n];
      Point point(emitter_, axes, predicate);
      const Reg total = is_float_sum() && term->op == Op::mul
                            ? code_.apply(Op::fma, {point.value(term->operands[0]),
                                                    point.value(term->operands[1]), sums[n]})
                            : combine(sums[n], point.value(term));
      const bool is_tail = across_ && predicate.lanes != Reg::none;
      sums[n] = is_tail ? code_.apply(Op::select, {predicate.lanes, total, sums[n]}) : total;
    });
    return sums;
  }

  Sym terms_from(size_t level) const {
    return product(extents_of({reduced_.begin() + static_cast<ptrdiff_t>(level), reduced_.end()}));
  }

  bool may_drift(const Sym& terms) const {
    return is_float_sum() && !never_negative(terms_per_block * (across_ ? emitter_.target.lanes : 1) - terms);
  }

  /// `sums` with the terms of the reduced axes from `level` on.
  Regs accumulate(const Spots& spots, size_t level, Regs sums) {
    if (level == reduced_.size()) return add_terms(spots, sums);
    const Var& axis = reduced_[level];
    const bool is_last = level + 1 == reduced_.size();
    const Sym terms = terms_from(level);
    const auto at = [&](const Sym& index, const Regs& before) {
      Spots inner = spots;
      for (Spot& spot : inner) spot.axes.emplace_back(axis, index);
      if (is_last || !may_drift(terms)) return accumulate(inner, level + 1, before);
      return combine(before, accumulate(inner, level + 1, identities(before.size())));
    };
    if (!across_ && terms.is_constant() && terms.constant() <= most_unrolled_terms) {
      for (int64_t i = 0; i < axis.extent.constant(); ++i) sums = at(i, sums);
      return sums;
    }
    const bool vectorised = across_ && is_last;
    const auto part = [&](const Sym& start, const Sym& count, const Regs& before) {
      if (vectorised) {
        return sweep(emitter_, spots, axis, start, count, length(before), before,
                     [&](const Spots& vectors, const Regs& carried) { return add_terms(vectors, carried); });
      }
      return emitter_.loop(count, before,
                           [&](const Sym& i, const Regs& carried) { return at(start + i, carried); });
    };
    const int64_t size = terms_per_block * (vectorised ? emitter_.target.lanes : 1);
    if (!is_float_sum() || never_negative(size - axis.extent)) return part(0, axis.extent, sums);
    return emitter_.loop(ceil_div(axis.extent, size), sums, [&](const Sym& block, const Regs& before) {
      const Sym start = block * size;
      return combine(before, part(start, min(size, axis.extent - start), identities(before.size())));
    });
  }

  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  std::vector<Var> reduced_;
  std::optional<Var> across_;
};

}  // namespace

void emit_reduce(Emitter& emitter, const Stage& stage) { ReduceEmitter(emitter, stage).emit(); }

}  // namespace strop
