#include "lower/lower.h"

#include "kernel/access.h"
#include "kernel/tiles.h"
#include "lower/maths.h"
#include "lower/sweep.h"

namespace strop {
namespace {

void emit_stage(Emitter& emitter, const Stage& stage) {
  emitter.code.forget_loads();
  if (stage.order == Order::sorted) {
    emit_sort(emitter, stage);
  } else if (stage.order == Order::each_step) {
    emit_steps(emitter, stage);
  } else if (stage.tiling) {
    emit_contract(emitter, stage, *stage.tiling);
  } else if (stage.term) {
    emit_reduce(emitter, stage);
  } else {
    emit_map(emitter, stage);
  }
}

}  // namespace

void emit_map(Emitter& emitter, const Stage& stage) {
  if (const std::optional<Var> row = turned_axis(stage, emitter.target.lanes)) {
    emit_transpose(emitter, stage, *row);
    return;
  }
  const int cost = stage.stores.size() == 1 ? cost_of(stage.stores[0].value) : 0;
  for_each_spot(emitter, stage.axes, {.vectors = vectors_together(cost, emitter.target)},
                [&](const Spots& spots) { finish_spots(emitter, stage, spots); });
}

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
    for_each_spot(emitter, stage.axes, {},
                  [&](const Spots& spots) { take_steps(spots[0].axes, spots[0].predicate); });
  } else {
    emitter.loops(stage.axes, {}, [&](const Substitution& point) { take_steps(point, {}); });
  }
}

LoweredKernel lower(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target) {
  if (target.gpu) return lower_for_gpu(kernel, buffers, target);
  Emitter emitter(kernel, buffers, target);
  emitter.bind_task(kernel);
  for (int i = 0; i < kernel.hoisted; ++i) emit_stage(emitter, kernel.stages[i]);
  emitter.loop(kernel.serial.extent, [&](const Sym& step) {
    emitter.bind(kernel.serial, emitter.index(step));
    for (int i = kernel.hoisted; i < length(kernel.stages); ++i) emit_stage(emitter, kernel.stages[i]);
  });
  return {emitter.code.finish(), product(extents_of(kernel.parallel)) * kernel.runs, emitter.scratch_bytes()};
}

}  // namespace strop
