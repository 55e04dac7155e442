#include "lower/lower.h"

#include "lower/emitter.h"
#include "lower/strides.h"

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
