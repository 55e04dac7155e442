#include "lower/lower.h"

#include "lower/point.h"

namespace strop {
namespace {

void emit_stage(Emitter& emitter, const Stage& stage) {
  if (stage.tiling) {
    emit_contract(emitter, stage, *stage.tiling);
  } else if (stage.term) {
    emit_reduce(emitter, stage);
  } else {
    emit_map(emitter, stage);
  }
}

}  // namespace

void emit_map(Emitter& emitter, const Stage& stage) {
  for_each_point(emitter, stage.axes, [&](const Substitution& point, const Predicate& predicate) {
    Point(emitter, point, predicate).finish(stage);
  });
}

LoweredKernel lower(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target) {
  Emitter emitter(kernel, buffers, target);
  const Shape grid = extents_of(kernel.parallel);
  const Var task = emitter.variable_for(emitter.code.argument(KernelArgument::task), product(grid));
  const std::vector<Sym> coordinates = unflatten(task, grid);
  for (size_t i = 0; i < grid.size(); ++i) emitter.bind(kernel.parallel[i], emitter.index(coordinates[i]));

  for (int i = 0; i < kernel.hoisted; ++i) emit_stage(emitter, kernel.stages[i]);
  emitter.loop(kernel.serial.extent, [&](const Sym& step) {
    emitter.bind(kernel.serial, emitter.index(step));
    for (int i = kernel.hoisted; i < length(kernel.stages); ++i) emit_stage(emitter, kernel.stages[i]);
  });
  return {emitter.code.finish(), product(grid), emitter.scratch_bytes()};
}

}  // namespace strop
