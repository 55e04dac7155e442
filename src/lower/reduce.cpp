#include "lower/maths.h"
#include "lower/point.h"

namespace strop {
namespace {

/// Windows up to this size are unrolled.
constexpr int64_t most_unrolled_terms = 16;

/// A float sum starts afresh after this many terms in a lane, so that a long one does not drift.
constexpr int64_t terms_per_block = 256;

class ReduceEmitter {
 public:
  ReduceEmitter(Emitter& emitter, const Stage& stage)
      : emitter_(emitter), code_(emitter.code), stage_(stage), reduced_(stage.reduced) {
    std::erase_if(reduced_, [](const Var& axis) { return axis.extent == 1; });
  }

  void emit() {
    across_ = bring_contiguous_axis_last();
    if (!across_) {
      for_each_point(emitter_, stage_.axes, [&](const Substitution& point, const Predicate& predicate) {
        Point(emitter_, point, predicate, total(point, predicate, 0)).finish(stage_);
      });
      return;
    }
    emitter_.loops(stage_.axes, {}, [&](const Substitution& point) {
      Reg sum = total(point, {}, 0);
      for (int distance = emitter_.target.lanes / 2; distance > 0; distance /= 2) {
        sum = combine(sum, code_.pure({.code = Code::rotate,
                                       .type = code_.type_of(sum),
                                       .operands = {sum},
                                       .value = {.integer = distance}}));
      }
      Point(emitter_, point, {}, code_.apply(Code::first_lane, {sum})).finish(stage_);
    });
  }

 private:
  /// Whether the vectors should run along a reduced axis, and not along the result.
  bool bring_contiguous_axis_last() {
    const std::vector<Scalar> loads = loads_in(stage_.term);
    const auto is_contiguous = [&](const Var& axis) {
      const auto access =
          std::ranges::find_if(loads, [&](const Scalar& x) { return uses(x->indices[0], axis); });
      return access != loads.end() && stride_of((*access)->indices[0], axis) == 1 &&
             2 * range_of(axis.extent).max >= emitter_.target.lanes;
    };
    const auto result = std::find_if(stage_.axes.rbegin(), stage_.axes.rend(),
                                     [](const Var& axis) { return axis.extent != 1; });
    if (result == stage_.axes.rend() && reduced_.empty()) return false;
    const auto along = std::ranges::find_if(reduced_, is_contiguous);
    if (result != stage_.axes.rend() && along == reduced_.end()) return false;
    if (along != reduced_.end()) std::rotate(along, along + 1, reduced_.end());
    return true;
  }

  Reg identity() {
    return code_.constant({element_of(stage_.term->dtype), emitter_.target.lanes},
                          identity_of(stage_.combine, stage_.term->dtype)->value);
  }

  Reg combine(Reg total, Reg term) { return emit_operation(code_, stage_.combine, {total, term}); }

  /// The combination over the reduced axes from `level` on, in each lane.
  Reg total(const Substitution& outer, const Predicate& predicate, size_t level) {
    if (level == reduced_.size()) return Point(emitter_, outer, predicate).value(stage_.term);
    const Var& axis = reduced_[level];
    const auto at = [&](const Sym& index, const Predicate& inner) {
      Substitution point = outer;
      point.emplace_back(axis, index);
      return total(point, inner, level + 1);
    };
    const Sym terms = product(extents_of({reduced_.begin() + static_cast<ptrdiff_t>(level), reduced_.end()}));
    if (!across_ && terms.is_constant() && terms.constant() <= most_unrolled_terms) {
      Reg sum = at(0, predicate);
      for (int64_t i = 1; i < axis.extent.constant(); ++i) sum = combine(sum, at(i, predicate));
      return sum;
    }
    const bool vectorised = across_ && level + 1 == reduced_.size();
    return in_blocks(
        axis.extent, vectorised ? emitter_.target.lanes : 1, [&](const Sym& start, const Sym& count) {
          if (!vectorised) {
            return emitter_.loop(count, {identity()}, [&](const Sym& i, const Regs& sum) {
              return Regs{combine(sum[0], at(start + i, predicate))};
            })[0];
          }
          return for_each_vector(
              emitter_, count, {identity()}, [&](const Sym& i, const Predicate& tail, const Regs& sum) {
                const Reg term = at(start + i, tail);
                return Regs{combine(sum[0], tail.lanes == Reg::none
                                                ? term
                                                : code_.apply(Op::select, {tail.lanes, term, identity()}))};
              })[0];
        });
  }

  Reg in_blocks(const Sym& extent, int lanes,
                const std::function<Reg(const Sym& start, const Sym& count)>& part) {
    const int64_t size = terms_per_block * lanes;
    if (stage_.combine != Op::add || !is_float(stage_.term->dtype) || never_negative(size - extent))
      return part(0, extent);
    return emitter_.loop(ceil_div(extent, size), {identity()}, [&](const Sym& block, const Regs& sum) {
      return Regs{combine(sum[0], part(block * size, min(size, extent - block * size)))};
    })[0];
  }

  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  std::vector<Var> reduced_;
  bool across_ = false;
};

}  // namespace

void emit_reduce(Emitter& emitter, const Stage& stage) { ReduceEmitter(emitter, stage).emit(); }

}  // namespace strop
