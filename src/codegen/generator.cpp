#include "codegen/generator.h"

#include "base/cores.h"
#include "codegen/gpu_text.h"
#include "codegen/llvm_text.h"
#include "kernel/algorithms.h"
#include "lower/lower.h"

namespace strop {
namespace {

/// 1 in a call whose volume is in the range, and otherwise 0.
Sym is_in_range(const Sym& volume, int64_t limit) {
  return max(min(min(volume + 1 - first_in_range(limit), limit + 1 - volume), 1), 0);
}

/// Adds the kernels of a variant, which has the same tensors and packed weights under the same numbers.
void add_variant(BuiltGroup& whole, const BuiltGroup& variant, const Sym& is_used) {
  std::vector<int> numbers = first_integers(length(variant.buffers));
  for (int& number : numbers) {
    if (variant.buffers[number].storage != Storage::shared) continue;
    whole.buffers.push_back(variant.buffers[number]);
    number = length(whole.buffers) - 1;
  }
  for (BuiltKernel kernel : variant.kernels) {
    if (kernel.prepares) continue;
    for (int& argument : kernel.arguments) argument = numbers[argument];
    kernel.work_items = kernel.work_items * is_used;
    whole.kernels.push_back(std::move(kernel));
  }
}

}  // namespace

Generated generate(const Group& group, const Schedule& schedule, const Target& target, Preparing preparing) {
  const Target preparer = preparer_of(target, preparing);
  const Implementation implementation = implement(group, schedule, target_for(group, target));
  Generated result{{implementation.buffers, {}}, {}};
  for (const Kernel& kernel : implementation.kernels) {
    const Target& own = kernel.prepares ? preparer : target;
    const LoweredKernel lowered = lower(kernel, implementation.buffers, own);
    const std::vector<int> arguments = arguments_of(kernel, implementation.buffers);
    result.texts.push_back(own.gpu ? gpu_text(lowered, length(arguments), own)
                                   : llvm_text(lowered.function, own));
    result.built.kernels.push_back({nullptr, arguments, lowered.work_items, lowered.scratch_bytes,
                                    kernel.prepares, kernel.may_leave_loop});
  }
  return result;
}

/// Every variant is a step of the plan, and those for other sizes have no work items.
BuiltGroup Generator::build(const Group& group, const Choice& choice) const {
  const auto built = [&](const Schedule& schedule) {
    auto [variant, texts] = generate(group, schedule, model_.setting.target, preparing_);
    for (size_t i = 0; i < texts.size(); ++i)
      variant.kernels[i].code = std::make_shared<const LoadedCode>(cache_.object_of(texts[i]));
    return variant;
  };
  BuiltGroup whole = built(choice.schedule);
  const int own_kernels = length(whole.kernels);
  Sym is_replaced = 0;
  for (const auto& [limit, schedule] : choice.by_range) {
    if (schedule == choice.schedule) continue;
    const Sym is_used = is_in_range(dynamic_volume(group), limit);
    add_variant(whole, built(schedule), is_used);
    is_replaced = is_replaced + is_used;
  }
  for (BuiltKernel& kernel : std::span(whole.kernels).first(own_kernels)) {
    if (!kernel.prepares) kernel.work_items = kernel.work_items * (1 - is_replaced);
  }
  return whole;
}

Plan Generator::plan(const Arrangement& arrangement) {
  const std::vector<Group>& groups = arrangement.groups;
  const std::vector<Choice>& choices = arrangement.choices;
  std::vector<const BuiltGroup*> built;
  std::map<BuiltGroup*, int> missing;
  for (int i = 0; i < length(groups); ++i) {
    BuiltGroup& entry = built_[{digest_of(to_string(groups[i])), choices[i]}];
    if (entry.kernels.empty()) missing.emplace(&entry, i);
    built.push_back(&entry);
  }
  const std::vector<std::pair<BuiltGroup*, int>> jobs(missing.begin(), missing.end());
  for_each_on_all_cores(length(jobs), [&](int job) {
    const auto [entry, group] = jobs[job];
    *entry = build(groups[group], choices[group]);
  });
  return link(model_.graph, groups, built, model_.setting.target);
}

}  // namespace strop
