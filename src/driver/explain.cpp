#include "driver/explain.h"

#include "base/error.h"
#include "base/text.h"
#include "codegen/generator.h"
#include "codegen/gpu_object.h"
#include "codegen/machine_code.h"
#include "device/gpu_code.h"
#include "ir/text.h"
#include "kernel/algorithms.h"

namespace strop {
namespace {

/// Of a GPU's group, the code is that of the kernels which run there.
std::string source_of(const Group& group, const Schedule& schedule, const Target& target,
                      const std::string& level) {
  if (level == "kernels") return to_string(implement(group, schedule, target_for(group, target))) + "\n";
  std::string text;
  for (const std::string& kernel : generate(group, schedule, target, Preparing::on_the_target).texts) {
    if (target.gpu && !is_gpu_code(kernel)) continue;
    if (level == "asm" && target.isa != "opencl") {
      text += target.gpu ? ptx_of(kernel) : assembly(kernel);
    } else {
      text += kernel;
    }
    text += "\n";
  }
  return text;
}

std::vector<std::string> levels_of(const Target& target) {
  if (!target.gpu) return {"graph", "kernels", "llvm", "asm"};
  if (target.gpu->is_cuda()) return {"graph", "kernels", "cuda", "asm"};
  return {"graph", "kernels", "opencl"};
}

const char* comment_mark(const Target& target, const std::string& level) {
  if (target.gpu && level != "kernels") return "//";
  return level == "llvm" ? ";" : "#";
}

std::map<std::string, double> multiply_adds_of(const Group& group, const Schedule& schedule) {
  std::map<std::string, double> counts;
  const auto add = [&](const Group& part, const Schedule& own) {
    const Workload work = workload_of(part);
    if (work.multiply_adds > 0) counts[precision_of(part, work, own)] += work.multiply_adds;
  };
  if (group.parts.empty()) add(group, schedule);
  for (const PipelinePart& part : group.parts) add(part.group, part.schedule);
  return counts;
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
  std::vector<GroupSummary> summaries;
  for (size_t i = 0; i < compiled.groups.size(); ++i) {
    const Group& group = compiled.groups[i];
    const GroupTensor& result = group.tensors[group.result()];
    const Workload work = workload_of(group);
    summaries.push_back({group.origin, kind_of(group, work) + (group.step == in_no_loop ? "" : " in a loop"),
                         std::string(name_of(result.dtype)) + compiled.graph.describe(result.shape),
                         schedule_text(group, compiled.choices[i]), work.operations,
                         compiled.choices[i].tuned, group.prepares, group.layers,
                         multiply_adds_of(group, compiled.choices[i].schedule)});
  }
  return summaries;
}

std::string source_of(const Compiled& compiled, int group, const std::string& level) {
  const Choice& choice = compiled.choices.at(group);
  std::vector<Schedule> schedules{choice.schedule};
  for (const auto& [range, schedule] : choice.by_range) {
    if (!contains(schedules, schedule)) schedules.push_back(schedule);
  }
  const auto text_of = [&](const Schedule& schedule) {
    return fmt::format("{} {}\n{}", comment_mark(compiled.target, level), to_string(schedule),
                       source_of(compiled.groups[group], schedule, compiled.target, level));
  };
  return join(schedules, text_of, "");
}

std::string source_of(const Compiled& compiled, const std::string& level) {
  const std::vector<std::string> levels = levels_of(compiled.target);
  require(contains(levels, level), "unknown source '{}': for {}, choose {} or {}", level,
          name_of(compiled.target), joined(std::span(levels).first(levels.size() - 1)), levels.back());
  if (level == "graph") return to_string(compiled.graph);
  const auto key_of = [&](size_t i) {
    return to_string(compiled.groups[i]) + to_string(compiled.choices[i]);
  };
  std::map<std::string, int> uses;
  for (size_t i = 0; i < compiled.groups.size(); ++i) ++uses[key_of(i)];
  std::string text;
  for (size_t i = 0; i < compiled.groups.size(); ++i) {
    const int count = std::exchange(uses[key_of(i)], 0);
    if (count == 0) continue;
    text += fmt::format("{} {}, used {} times\n{}", comment_mark(compiled.target, level),
                        in_quotes(compiled.groups[i].origin), count,
                        source_of(compiled, static_cast<int>(i), level));
  }
  return text;
}

}  // namespace strop
