#include "kernel/algorithms.h"

#include "kernel/builder.h"
#include "kernel/layout.h"
#include "kernel/pipeline.h"

namespace strop {

Target target_for(const Group& group, const Target& target) {
  return target.gpu && group.prepares ? preparer_of(target, Preparing::on_the_target) : target;
}

Implementation implement(const Group& usual, const Schedule& schedule, const Target& target,
                         int first_variable) {
  const Group group = laid_out(usual, schedule);
  KernelBuilder builder(group, schedule, target, first_variable);
  if (group.parts.empty()) {
    std::visit([&](const auto& own) { build(builder, own); }, schedule.algorithm);
  } else {
    build_pipeline(builder);
  }
  return std::move(builder.result);
}

}  // namespace strop
