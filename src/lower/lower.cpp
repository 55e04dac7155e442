#include "lower/lower.h"

#include "lower/point.h"
#include "lower/strides.h"

namespace strop {
namespace {

void emit_unguarded(Emitter& emitter, const Stage& stage) {
  switch (stage.kind()) {
    case StageKind::map: emit_map(emitter, stage); break;
    case StageKind::reduce: emit_reduce(emitter, stage); break;
    case StageKind::contract: emit_contract(emitter, stage, stage.tiling.value_or(Tiling())); break;
    case StageKind::scan:
    case StageKind::scatter: emit_steps(emitter, stage); break;
    case StageKind::sort: emit_sort(emitter, stage); break;
  }
}

void emit_stage(Emitter& emitter, const Stage& stage) {
  LoopBuilder& code = emitter.code;
  const Guard& guard = stage.guard;
  code.forget_loads();
  for (const auto& [variable, value] : stage.bindings)
    emitter.bind(variable, code.convert(Code::convert, Point(emitter, {}).value(value), Element::int64));
  if (!guard.condition) {
    emit_unguarded(emitter, stage);
    return;
  }
  emitter.loop(guard.axis.extent, [&](const Sym& step) {
    const Reg holds = Point(emitter, {{guard.axis, step}}).value(guard.condition);
    // A loop of at most one trip, whose counter keeps the stage's addresses from being hoisted out of it.
    code.loop(code.convert(Code::convert, holds, Element::int64),
              guard.is_rare ? Trips::mostly_none : Trips::any, {}, [&](Reg counter, const Regs&) {
                emitter.bind(guard.axis, code.apply(Op::add, {emitter.index(step), counter}));
                emit_unguarded(emitter, stage);
                return Regs();
              });
  });
}

}  // namespace

LoweredKernel lower(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target) {
  if (target.gpu) return lower_for_gpu(kernel, buffers, target);
  Emitter emitter(kernel, buffers, target);
  const Sym points = product(extents_of(kernel.parallel));
  const auto emit_point = [&](const Var& position) {
    emitter.bind_work_item(kernel, position);
    emitter.in_their_loops(kernel.stages, std::bind_front(emit_stage, std::ref(emitter)));
  };
  // Where threads are limited, each has one work item, which is a run of points.
  const Sym work_items = kernel.threads == 0 ? points : min(points, kernel.threads);
  const Var work_item = emitter.work_item_of(work_items);
  if (work_items == points) {
    emit_point(work_item);
  } else {
    const auto start_of = [&](const Sym& number) { return points * number / max(work_items, 1); };
    emitter.loop(start_of(work_item + 1) - start_of(work_item), [&](const Sym& i) {
      emit_point(emitter.variable_for(emitter.index(start_of(work_item) + i), points));
    });
  }
  return {carry_strides(emitter.code.finish()), work_items * kernel.runs, emitter.scratch_bytes()};
}

}  // namespace strop
