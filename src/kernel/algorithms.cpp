#include "kernel/algorithms.h"

#include "kernel/builder.h"
#include "kernel/layout.h"

namespace strop {

Target target_for(const Group& group, const Target& target) {
  return target.gpu && group.prepares ? preparer_of(target, Preparing::on_the_target) : target;
}

Implementation implement(const Group& usual, const Schedule& schedule, const Target& target) {
  const Group group = laid_out(usual, schedule);
  KernelBuilder builder(group, schedule, target);
  switch (schedule.algorithm) {
    case Algorithm::loops: build_loops(builder); break;
    case Algorithm::rows: build_rows(builder); break;
    case Algorithm::direct: (target.gpu ? build_gpu_direct : build_direct)(builder); break;
    case Algorithm::streamed: build_streamed(builder); break;
    case Algorithm::winograd: build_winograd(builder); break;
  }
  return std::move(builder.result);
}

}  // namespace strop
