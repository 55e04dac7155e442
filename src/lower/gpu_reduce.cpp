#include "kernel/access.h"
#include "kernel/block_tile.h"
#include "lower/gpu_block.h"
#include "lower/maths.h"
#include "lower/sweep.h"

namespace strop {
namespace {

/// A float sum starts afresh after this many terms of a thread, so that a long one does not drift.
constexpr int64_t terms_per_block = 256;

/// With fewer terms each, threads would lose more in combining than they gain.
constexpr int64_t fewest_terms = 4;

/// A thread combines this many partial results between two barriers.
constexpr int radix = 16;

std::vector<Var> with_last(std::vector<Var> axes, const std::optional<Var>& last) {
  if (last) std::ranges::stable_partition(axes, [&](const Var& axis) { return axis != *last; });
  return axes;
}

/// Where a block has more threads than points, several share the terms of each. Whichever of the two run
/// along memory go to neighbouring threads.
struct Sharing {
  Sharing(const Stage& stage, int threads)
      : across(axis_across(stage, gpu_lanes)),
        points(stage.axes, !across && stores_along_last_axis(stage) && size_of(stage.term->dtype) <= 4),
        terms(with_last(stage.reduced, across), across.has_value()) {
    const int64_t typical_points = std::max<int64_t>(hint_of(points.count()), 1);
    const int64_t typical_terms = hint_of(terms.count()) * (terms.has_vectors() ? gpu_lanes : 1);
    const int64_t wanted = std::max<int64_t>(threads / typical_points, across ? warp_threads : 1);
    while (threads % (2 * sharers) == 0 && 2L * sharers <= std::min(wanted, typical_terms / fewest_terms))
      sharers *= 2;
  }

  int lanes() const { return points.has_vectors() ? gpu_lanes : 1; }

  std::optional<Var> across;
  Points points;
  Points terms;
  int sharers = 1;
};

class ReduceEmitter {
 public:
  ReduceEmitter(Block& block, const Stage& stage)
      : block_(block),
        emitter_(block.emitter),
        code_(emitter_.code),
        stage_(stage),
        sharing_(stage, block.threads),
        at_once_(block.threads / sharing_.sharers),
        share_(sharing_.across ? Sym(block.thread) % sharing_.sharers : Sym(block.thread) / at_once_) {}

  void emit() {
    const Sym own = sharing_.across ? Sym(block_.thread) / sharing_.sharers : Sym(block_.thread) % at_once_;
    const int partial = block_.temporary(0);
    const Sym turns = ceil_div(sharing_.points.count(), at_once_);
    emitter_.loop(turns, [&](const Sym& turn) {
      const Points::VectorPoint vector_point = sharing_.points.at(turn * at_once_ + own, emitter_.lane);
      const auto finish = [&](Reg total) { Point(emitter_, vector_point.axes, {}, total).finish(stage_); };
      if (sharing_.sharers == 1) {
        block_.where(vector_point.conditions, [&] { finish(own_total(vector_point.axes)); });
        return;
      }
      block_.where(vector_point.conditions,
                   [&] { block_.write(partial, dtype(), place(0), own_total(vector_point.axes)); });
      for (int left = sharing_.sharers; left > 1;) {
        const int count = std::min(left, radix);
        left /= count;
        block_.barrier();
        std::vector<Sym> conditions = vector_point.conditions;
        conditions.push_back(left - 1 - share_);
        block_.where(conditions, [&] {
          Reg total = block_.read(partial, dtype(), place(0));
          for (int i = 1; i < count; ++i)
            total = combine(total, block_.read(partial, dtype(), place(i * left)));
          left == 1 ? finish(total) : block_.write(partial, dtype(), place(0), total);
        });
      }
      if (turns != 1) block_.barrier();
    });
  }

 private:
  DType dtype() const { return stage_.term->dtype; }

  /// Of the partial result of a later sharer of the same point.
  Sym place(int later) const {
    const Sym thread = Sym(block_.thread) + int64_t{later} * (sharing_.across ? 1 : at_once_);
    return sharing_.points.has_vectors() ? thread * gpu_lanes + emitter_.lane : thread;
  }

  Reg combine(Reg total, Reg term) { return emit_operation(code_, stage_.combine, {total, term}); }

  Reg add_term(Substitution point, const Sym& step, Reg sum) {
    const Points::VectorPoint vector_point =
        sharing_.terms.at(step * sharing_.sharers + share_, emitter_.lane);
    point.insert(point.end(), vector_point.axes.begin(), vector_point.axes.end());
    const Reg counts = block_.holds(vector_point.conditions);
    Point here(emitter_, point, {counts});
    const Scalar& term = stage_.term;
    const Reg total =
        is_float_sum() && term->op == Op::mul
            ? code_.apply(Op::fma, {here.value(term->operands[0]), here.value(term->operands[1]), sum})
            : combine(sum, here.value(term));
    return counts == Reg::none ? total : code_.apply(Op::select, {counts, total, sum});
  }

  bool is_float_sum() const { return stage_.combine == Op::add && is_float(dtype()); }

  Reg own_total(const Substitution& point) {
    const int lanes = sharing_.terms.has_vectors() ? gpu_lanes : sharing_.lanes();
    const Reg identity =
        code_.constant({element_of(dtype()), lanes}, identity_of(stage_.combine, dtype())->value);
    const auto part = [&](const Sym& start, const Sym& count) {
      return emitter_.loop(count, {identity}, [&](const Sym& step, const Regs& sum) {
        return Regs{add_term(point, start + step, sum[0])};
      })[0];
    };
    const bool is_segment = segment_length(stage_) && !sharing_.terms.has_vectors();
    const Sym steps = ceil_div(
        is_segment ? longest_segment(emitter_, stage_, {{point}}) : sharing_.terms.count(), sharing_.sharers);
    const auto add_block = [&](const Sym& number, const Regs& sum) {
      const Sym start = number * terms_per_block;
      return Regs{combine(sum[0], part(start, min(terms_per_block, steps - start)))};
    };
    const Reg sums = !is_float_sum() || never_negative(terms_per_block - steps)
                         ? part(0, steps)
                         : emitter_.loop(ceil_div(steps, terms_per_block), {identity}, add_block)[0];
    if (!sharing_.terms.has_vectors()) return sums;
    const auto lane = [&](int number) { return code_.lanes_from(sums, number, 1); };
    return combine(combine(lane(0), lane(1)), combine(lane(2), lane(3)));
  }

  Block& block_;
  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  Sharing sharing_;
  int at_once_;  // points
  Sym share_;    // which of its point's sharers this thread is
};

}  // namespace

int64_t shared_bytes_to_reduce(const Stage& stage, int threads) {
  const Sharing sharing(stage, threads);
  return sharing.sharers == 1 ? 0 : int64_t{threads} * sharing.lanes() * size_of(stage.term->dtype);
}

void emit_gpu_reduce(Block& block, const Stage& stage) { ReduceEmitter(block, stage).emit(); }

}  // namespace strop
