#include "driver/explain.h"

#include "base/error.h"
#include "base/text.h"
#include "codegen/llvm_text.h"
#include "codegen/machine_code.h"
#include "ir/text.h"
#include "kernel/algorithms.h"
#include "lower/lower.h"

namespace strop {
namespace {

std::string kind_of(const Group& group, const Workload& work) {
  switch (work.kind) {
    case Workload::Kind::contraction:
      return fmt::format("contract {}x{}x{}", work.batch * work.rows, work.depth, work.columns);
    case Workload::Kind::rows:
      return fmt::format("{} in {} stages", work.has_contraction ? "attention" : "rows", group.stages.size());
    default: return std::string(kind_of(group.stages.back()));
  }
}

}  // namespace

std::vector<GroupSummary> summarise(const Compiled& compiled) {
  std::vector<GroupSummary> summaries(compiled.groups.size());
  for (const Task& task : compiled.tasks) {
    for (const int number : task.groups) {
      const Group& group = compiled.groups[number];
      const GroupTensor& result = group.tensors[group.result()];
      summaries[number] = {group.origin,
                           kind_of(group, task.work) + (group.step == in_no_loop ? "" : " in a loop"),
                           std::string(name_of(result.dtype)) + compiled.graph.describe(result.shape),
                           to_string(task.schedule),
                           task.work.operations,
                           task.tuned,
                           group.prepares};
    }
  }
  return summaries;
}

std::string source_of(const Compiled& compiled, const std::string& level) {
  require(contains(std::array{"graph", "kernels", "llvm", "asm"}, level),
          "unknown source '{}': choose graph, kernels, llvm or asm", level);
  if (level == "graph") return to_string(compiled.graph);
  std::string text;
  for (const Task& task : compiled.tasks) {
    const Group& group = compiled.groups[task.groups[0]];
    const Implementation implementation = implement(group, task.schedule, compiled.target);
    text += fmt::format("{} {}, used {} times: {}\n", level == "llvm" ? ';' : '#', in_quotes(group.origin),
                        task.groups.size(), to_string(task.schedule));
    if (level == "kernels") {
      text += to_string(implementation) + "\n";
      continue;
    }
    for (const Kernel& kernel : implementation.kernels) {
      const std::string module =
          llvm_text(lower(kernel, implementation.buffers, compiled.target).function, compiled.target);
      text += (level == "llvm" ? module : assembly(module)) + "\n";
    }
  }
  return text;
}

}  // namespace strop
