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

std::vector<int> packed_buffers(std::span<const Buffer> buffers) {
  std::vector<int> numbers = first_integers(length(buffers));
  std::erase_if(numbers, [&](int number) { return buffers[number].storage != Storage::packed; });
  return numbers;
}

/// Adds the kernels of a variant, which has the same tensors. It shares the `packed` buffers of the first
/// schedule if it has the same ones, as it has where they hold weights.
void add_variant(BuiltGroup& whole, const std::vector<int>& packed, const BuiltGroup& variant,
                 const Sym& is_used) {
  const std::vector<int> own = packed_buffers(variant.buffers);
  const bool shares = std::ranges::equal(packed, own, [&](int a, int b) {
    return whole.buffers[a].elements == variant.buffers[b].elements &&
           whole.buffers[a].dtype == variant.buffers[b].dtype;
  });
  std::vector<int> numbers = first_integers(length(variant.buffers));
  for (auto next = packed.begin(); int& number : numbers) {
    const Buffer& buffer = variant.buffers[number];
    if (buffer.storage == Storage::packed && shares) {
      number = *next++;
    } else if (buffer.storage != Storage::tensor) {
      whole.buffers.push_back(buffer);
      number = length(whole.buffers) - 1;
    }
  }
  for (BuiltKernel kernel : variant.kernels) {
    if (kernel.prepares && shares) continue;
    for (int& argument : kernel.arguments) argument = numbers[argument];
    if (!kernel.prepares) kernel.work_items = kernel.work_items * is_used;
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
  const std::vector<int> packed = packed_buffers(whole.buffers);
  Sym is_replaced = 0;
  for (const auto& [limit, schedule] : choice.by_range) {
    if (schedule == choice.schedule) continue;
    const Sym is_used = is_in_range(dynamic_volume(group), limit);
    add_variant(whole, packed, built(schedule), is_used);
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
