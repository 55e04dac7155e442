#include "lower/maths.h"
#include "lower/sweep.h"

namespace strop {

/// Vectors run along the axes, whose points never meet; the steps of each lane are taken in order. Where the
/// lanes would lie far apart in memory, one element at a time is faster.
void emit_steps(Emitter& emitter, const Stage& stage) {
  LoopBuilder& code = emitter.code;
  const bool is_vector = !stage.axes.empty() && stride_of(stage.stores[0].indices[0], stage.axes.back()) == 1;
  const auto take_steps = [&](const Substitution& outer, const Predicate& predicate) {
    if (!stage.term) {
      emitter.loops(stage.reduced, outer,
                    [&](const Substitution& point) { Point(emitter, point, predicate).finish(stage); });
      return;
    }
    const DType dtype = stage.term->dtype;
    const Reg start = code.constant({element_of(dtype), is_vector ? emitter.target.lanes : 1},
                                    identity_of(stage.combine, dtype)->value);
    emitter.loop(stage.reduced[0].extent, {start}, [&](const Sym& step, const Regs& before) {
      Substitution point = outer;
      point.emplace_back(stage.reduced[0], step);
      const Reg total = emit_operation(code, stage.combine,
                                       {before[0], Point(emitter, point, predicate).value(stage.term)});
      Point(emitter, point, predicate, total).finish(stage);
      return Regs{total};
    });
  };
  if (is_vector) {
    for_each_register_tile(emitter, stage.axes, {}, [&](const VectorPoints& vector_points) {
      take_steps(vector_points[0].axes, vector_points[0].predicate);
    });
  } else {
    emitter.loops(stage.axes, {}, [&](const Substitution& point) { take_steps(point, {}); });
  }
}

}  // namespace strop
