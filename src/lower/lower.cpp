#include "lower/lower.h"

#include "lower/point.h"
#include "lower/strides.h"

namespace strop {
namespace {

void emit_unguarded(Emitter& emitter, const Stage& stage) {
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

void emit_stage(Emitter& emitter, const Stage& stage) {
  LoopBuilder& code = emitter.code;
  const Guard& guard = stage.guard;
  code.forget_loads();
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
  emitter.bind_task(kernel);
  for (int i = 0; i < kernel.hoisted; ++i) emit_stage(emitter, kernel.stages[i]);
  emitter.loop(kernel.serial.extent, [&](const Sym& step) {
    emitter.bind(kernel.serial, emitter.index(step));
    for (int i = kernel.hoisted; i < length(kernel.stages); ++i) emit_stage(emitter, kernel.stages[i]);
  });
  return {carry_strides(emitter.code.finish()), product(extents_of(kernel.parallel)) * kernel.runs,
          emitter.scratch_bytes()};
}

}  // namespace strop
