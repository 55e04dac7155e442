#include "kernel/access.h"
#include "kernel/group.h"
#include "kernel/ranges.h"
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
constexpr int64_t rows_ahead_of_a_segment = 16;

/// Every step has several sums, with one for each vector. Where vectors run along the result, the vectors are
/// neighbours in it; those of a window share their loads. Otherwise they are parts of one total.
class ReduceEmitter {
 public:
  ReduceEmitter(Emitter& emitter, const Stage& stage)
      : emitter_(emitter),
        code_(emitter.code),
        stage_(stage),
        components_(components_of(stage)),
        reduced_(long_axes(stage.reduced)),
        across_(axis_across(stage, emitter.target.lanes)),
        tap_(across_ ? std::nullopt : sliding_tap(stage)) {}

  void emit() {
    if (across_) {
      emit_across(*across_);
      return;
    }
    if (tap_) bring_last(*tap_);
    for_each_register_tile(emitter_, stage_.axes, register_tile(), [&](const VectorPoints& vector_points) {
      for (const Scalar& access : loads_in(stage_.term)) prefetch_window(access, vector_points);
      const Regs sums = accumulate_tile(vector_points);
      for (size_t i = 0; i < components_.size(); ++i)
        store_tile(emitter_, components_[i], vector_points, sums_of(i, sums));
    });
  }

 private:
  /// A window's tile runs along the axis that it slides along, and any other along the vectors.
  RegisterTile register_tile() const {
    const Target& target = emitter_.target;
    const int cost = cost_of(stage_.term);
    int sums = std::max(target.registers / 4 / length(components_), 1);  // the rest hold inputs and weights
    if (cost > most_unrolled_terms) {
      sums = vectors_together(cost, target);
    } else if (tap_) {  // it holds one row of taps, and the input that it is at
      const auto taps = static_cast<int>(std::min<int64_t>(tap_->extent.constant(), target.registers / 2));
      sums = std::min(target.registers / 2, target.registers - taps - 2);
    }
    const int rows = stage_.vectorization.rows;
    const int vectors = stage_.vectorization.vectors;
    const auto or_rest = [&](int wish, int other) {
      return wish != 0 ? wish : std::max(sums / std::max(other, 1), 1);
    };
    if (!tap_) return {std::max(rows, 1), or_rest(vectors, rows)};
    const Var row = long_axes(stage_.axes).end()[-2];
    const bool has_borders = std::ranges::any_of(conditions_of(stage_.term, stage_.combine),
                                                 [&](const Sym& condition) { return uses(condition, row); });
    return {or_rest(rows, vectors), std::max(vectors, 1), has_borders};
  }

  /// Where only the running kernel can tell whether a window's tile meets the padding at its sides, the tile
  /// has a second version without those tests.
  Regs accumulate_tile(const VectorPoints& vector_points) {
    const Regs start = identities(vector_points.size());
    std::vector<Sym> open;
    Sym is_interior = 1;
    for (const Sym& condition : tap_ ? conditions_of(stage_.term, stage_.combine) : std::vector<Sym>()) {
      const Sym least = least_in_tile(condition, vector_points);
      if (least.is_constant() || never_negative(least)) continue;
      open.push_back(condition);
      is_interior = min(is_interior, max(least + 1, 0));
    }
    const auto where = [&](const Sym& flag, const Scalar& term, const Regs& before) {
      return emitter_.loop(flag, before, [&](const Sym&, const Regs& sums) {
        return accumulate(term, vector_points, 0, sums);
      });
    };
    if (open.empty() || vector_points.size() == 1) return where(1, stage_.term, start);
    return where(1 - is_interior, stage_.term, where(is_interior, assuming(stage_.term, open), start));
  }

  /// The least that a condition gets over the tile and the sliding tap. It is 0 unless those alone move it,
  /// evenly.
  Sym least_in_tile(const Sym& condition, const VectorPoints& vector_points) const {
    const Var tap = tap_.value_or(Var());
    const Sym stride = stride_of(condition, tap).value_or(0);
    if (!stride.is_constant() || stride == 0) return 0;
    const Sym worst = substitute(condition, {{tap, stride.constant() > 0 ? 0 : tap.extent - 1}});
    Sym least = substitute(worst, vector_points[0].axes);
    for (const VectorPoint& vector_point : vector_points) {
      const Sym change = substitute(worst, vector_point.axes) - least;
      if (!change.is_constant()) return 0;
      least = least + std::min<int64_t>(change.constant(), 0);
    }
    return is_the_same_within(least, 0) ? least : 0;
  }

  /// Whether it depends neither on the lane nor on the reduced axes from `level` on.
  bool is_the_same_within(const Sym& e, size_t level) const {
    return !uses(e, emitter_.lane) && std::ranges::none_of(std::span(reduced_).subspan(level),
                                                           [&](const Var& axis) { return uses(e, axis); });
  }

  /// Fetches the rows that later windows will read, if `access` reads a window of a plane.
  void prefetch_window(const Scalar& access, const VectorPoints& vector_points) {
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
    for (const VectorPoint& vector_point : vector_points) {
      for (int64_t row = 0; row < stride(down) / stride(*tap); ++row) {
        Substitution point = vector_point.axes;
        for (const Var& axis : stage_.reduced) point.emplace_back(axis, axis == *tap ? row : 0);
        const Sym ahead = offset + bytes_ahead_of_a_window / size_of(access->dtype);
        Point(emitter_, point).prefetch(load(access->tensor, access->dtype, {ahead}));
      }
    }
  }

  /// Fetches the rows of a table that later terms look up, which may be those of the next segment.
  void prefetch_rows(const Scalar& term, const VectorPoints& vector_points) {
    for (const Scalar& access : loads_in(term)) {
      if (access->operands.empty() || !emitter_.is_distant(access->tensor) || stage_.axes.empty() ||
          stride_of(access->indices[0], stage_.axes.back()) != 1)
        continue;
      const Scalar later = substitute(access, {{reduced_[0], reduced_[0] + rows_ahead_of_a_segment}});
      for (const auto& [axes, predicate] : vector_points) Point(emitter_, axes).prefetch(later);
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
      const Regs all = accumulate(stage_.term, {{point}}, 0, identities(is_long ? chains_across : 1));
      for (size_t i = 0; i < components_.size(); ++i)
        Point(emitter_, point, {}, total_of(sums_of(i, all))).finish(components_[i]);
    });
  }

  /// Of all lanes of all these vectors.
  Reg total_of(Regs sums) {
    for (size_t half = sums.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) sums[i] = combine(sums[i], sums[i + half]);
    }
    return combine_lanes(code_, stage_.combine, sums[0]);
  }

  /// `count` for each component.
  Regs identities(size_t count) {
    const Type type{element_of(stage_.term->dtype), emitter_.target.lanes};
    return Regs(count * components_.size(),
                code_.constant(type, identity_of(stage_.combine, stage_.term->dtype)->value));
  }

  int count_in(const Regs& sums) const { return length(sums) / length(components_); }

  Regs sums_of(size_t component, const Regs& all) const {
    const auto first = all.begin() + static_cast<ptrdiff_t>(component) * count_in(all);
    return {first, first + count_in(all)};
  }

  std::vector<Sym> conditions_in(const Scalar& term) const {
    if (components_.size() > 1) return {};
    return conditions_of(term, stage_.combine, tap_ ? PaddedProducts::vanish : PaddedProducts::stay);
  }

  Reg combine(Reg total, Reg term) { return emit_operation(code_, stage_.combine, {total, term}); }

  Regs combine(Regs totals, const Regs& terms) {
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = combine(totals[i], terms[i]);
    return totals;
  }

  bool is_float_sum() const { return stage_.combine == Op::add && is_float(stage_.term->dtype); }

  /// Adds the term at each vector to its sum.
  Regs add_terms(const Scalar& term, const VectorPoints& vector_points, Regs sums) {
    code_.interleave(length(vector_points), [&](int n) {
      for (int i = 0; i < length(components_); ++i) {
        Reg& sum = sums[i * count_in(sums) + n];
        sum = add_term(i == 0 ? term : components_[i].term, vector_points[n], sum);
      }
    });
    return sums;
  }

  Reg add_term(const Scalar& term, const VectorPoint& vector_point, Reg sum) {
    const auto& [axes, predicate] = vector_point;
    const auto never_holds = [&](const Sym& condition) {
      return range_of(substitute(condition, vector_point.axes)).max < 0;
    };
    if (std::ranges::any_of(conditions_in(term), never_holds)) return sum;
    Point point(emitter_, axes, predicate);
    const Reg total =
        is_float_sum() && term->op == Op::mul
            ? code_.apply(Op::fma, {point.value(term->operands[0]), point.value(term->operands[1]), sum})
            : combine(sum, point.value(term));
    const bool is_tail = across_ && predicate.lanes != Reg::none;
    return is_tail ? code_.apply(Op::select, {predicate.lanes, total, sum}) : total;
  }

  /// One row of a window's taps, in the order of the inputs. Each is then in a register only while it is
  /// used.
  Regs slide(const Scalar& term, const VectorPoints& vector_points, const Var& tap, Regs sums) {
    const Var row = long_axes(stage_.axes).end()[-2];
    const std::vector<Scalar> loads = loads_in(term);
    const auto input =
        std::ranges::find_if(loads, [&](const Scalar& x) { return uses(x, row) && uses(x, tap); });
    const auto stride = [&](const Var& axis) {
      return input == loads.end() ? 0 : typical_stride((*input)->indices[0], axis);
    };
    std::vector<std::tuple<int64_t, int, int64_t>> steps;  // an input's place, a vector and a tap
    for (int n = 0; n < length(vector_points); ++n) {
      const int64_t line =
          (substitute(row, vector_points[n].axes) - substitute(row, vector_points[0].axes)).constant();
      for (int64_t i = 0; i < tap.extent.constant(); ++i)
        steps.emplace_back(line * stride(row) + i * stride(tap), n, i);
    }
    std::ranges::sort(steps);
    for (const auto& [place, n, i] : steps) {
      VectorPoint vector_point = vector_points[n];
      vector_point.axes.emplace_back(tap, i);
      sums[n] = add_term(term, vector_point, sums[n]);
    }
    return sums;
  }

  /// The values of reduced axis `level` at which a term can count, by the conditions that all vectors share.
  /// Those conditions are added to `settled`.
  Range range_at(const Scalar& term, const VectorPoints& vector_points, size_t level,
                 std::vector<Sym>& settled) const {
    const Var& axis = reduced_[level];
    Range range{0, axis.extent};
    for (const Sym& condition : conditions_in(term)) {
      const Sym own = substitute(condition, vector_points[0].axes);
      const auto agrees = [&](const VectorPoint& vector_point) {
        return substitute(condition, vector_point.axes) == own;
      };
      if (!is_the_same_within(own, level + 1) || never_negative(own) || !agrees(vector_points.back()) ||
          !std::ranges::all_of(vector_points, agrees))
        continue;
      const std::optional<Range> part = narrowed(range, axis, own);
      if (!part) continue;
      range = *part;
      settled.push_back(condition);
    }
    return range;
  }

  Sym terms_from(size_t level) const {
    return product(extents_of({reduced_.begin() + static_cast<ptrdiff_t>(level), reduced_.end()}));
  }

  bool may_drift(const Sym& terms) const {
    return is_float_sum() && !never_negative(terms_per_block * (across_ ? emitter_.target.lanes : 1) - terms);
  }

  /// `sums` with the terms of the reduced axes from `level` on.
  Regs accumulate(const Scalar& whole_term, const VectorPoints& vector_points, size_t level, Regs sums) {
    if (level == reduced_.size()) return add_terms(whole_term, vector_points, sums);
    const Var& axis = reduced_[level];
    const bool is_last = level + 1 == reduced_.size();
    const Sym terms = terms_from(level);
    const bool is_short = !across_ && terms.is_constant() && terms.constant() <= most_unrolled_terms;
    if (is_last && is_short && tap_ && cost_of(whole_term) <= most_unrolled_terms)
      return slide(whole_term, vector_points, axis, sums);

    std::vector<Sym> settled;
    Range range =
        is_last && is_short ? Range{0, axis.extent} : range_at(whole_term, vector_points, level, settled);
    Scalar term = assuming(whole_term, settled);
    const Scalar segment = is_short ? Scalar() : segment_length(stage_);
    if (segment) {
      range.end = longest_segment(emitter_, stage_, vector_points);
      const Scalar own = substitute(segment, vector_points[0].axes);
      const auto agrees = [&](const VectorPoint& other) { return substitute(segment, other.axes) == own; };
      if (!uses(own, emitter_.lane) && std::ranges::all_of(vector_points, agrees)) term = term->operands[1];
    }
    const auto at = [&](const Sym& index, const Regs& before) {
      VectorPoints inner = vector_points;
      for (VectorPoint& vector_point : inner) vector_point.axes.emplace_back(axis, index);
      if (segment && !across_) prefetch_rows(term, inner);
      if (is_last || !may_drift(terms)) return accumulate(term, inner, level + 1, before);
      return combine(before, accumulate(term, inner, level + 1, identities(count_in(before))));
    };
    if (is_short && settled.empty()) {
      for (int64_t i = 0; i < axis.extent.constant(); ++i) sums = at(i, sums);
      return sums;
    }
    const bool vectorised = across_ && is_last;
    const auto part = [&](const Sym& start, const Sym& count, const Regs& before) {
      if (vectorised) {
        return sweep(emitter_, vector_points, axis, start, count, count_in(before), before,
                     [&](const VectorPoints& vectors, const Regs& carried) {
                       return add_terms(term, vectors, carried);
                     });
      }
      return emitter_.loop(count, before,
                           [&](const Sym& i, const Regs& carried) { return at(start + i, carried); });
    };
    const Sym count = settled.empty() ? range.end : max(range.end - range.first, 0);
    const int64_t size = terms_per_block * (vectorised ? emitter_.target.lanes : 1);
    if (!is_float_sum() || never_negative(size - axis.extent)) return part(range.first, count, sums);
    return emitter_.loop(ceil_div(count, size), sums, [&](const Sym& block, const Regs& before) {
      const Sym start = block * size;
      return combine(before,
                     part(range.first + start, min(size, count - start), identities(count_in(before))));
    });
  }

  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  std::vector<Stage> components_;  // of a tuple, or the stage alone. Sums are in the order of these.
  std::vector<Var> reduced_;
  std::optional<Var> across_;
  std::optional<Var> tap_;  // that slides along the tile
};

}  // namespace

void emit_reduce(Emitter& emitter, const Stage& stage) { ReduceEmitter(emitter, stage).emit(); }

}  // namespace strop
