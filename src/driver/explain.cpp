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

void add_outline(const CompiledFlow& compiled, const Block& block, int depth,
                 std::vector<FlowSummary>& lines) {
  for (const Action& action : block.actions) {
    if (action.kind == Action::Kind::run) {
      const std::vector<Group>& groups = compiled.segments[action.program].groups;
      const auto count = std::ranges::count(groups, false, &Group::prepares);
      lines.push_back(
          {depth, groups.back().origin, fmt::format("{} kernel{}", count, count == 1 ? "" : "s")});
    } else if (!action.summary.empty()) {
      lines.push_back({depth, action.origin, action.summary, true});
    }
    for (const Block& inner : action.blocks) {
      if (&inner != action.blocks.data()) lines.push_back({depth, action.origin, "or else"});
      add_outline(compiled, inner, depth + 1, lines);
    }
  }
}

}  // namespace

std::vector<FlowSummary> outline(const CompiledFlow& compiled) {
  std::vector<FlowSummary> lines;
  add_outline(compiled, compiled.runner->flow().main, 0, lines);
  return lines;
}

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
