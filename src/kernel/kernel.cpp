#include "kernel/kernel.h"

#include <fmt/core.h>

#include <set>

#include "base/text.h"
#include "ir/text.h"
#include "kernel/access.h"

namespace strop {
namespace {

std::vector<Scalar> expressions_of(const Stage& stage) {
  std::vector<Scalar> all;
  for (const Binding& binding : stage.bindings) all.push_back(binding.value);
  if (stage.guard.condition) all.push_back(stage.guard.condition);
  if (stage.term) all.push_back(stage.term);
  all.insert(all.end(), stage.siblings.begin(), stage.siblings.end());
  if (stage.of_block) all.push_back(stage.of_block);
  if (stage.saturates) all.push_back(stage.saturates);
  all.insert(all.end(), stage.first.begin(), stage.first.end());
  for (const Store& store : stage.stores) {
    all.push_back(store.value);
    all.insert(all.end(), store.lookups.begin(), store.lookups.end());
  }
  return all;
}

std::string show_axes(const std::vector<Var>& axes) {
  return "[" + join(axes, [](const Var& axis) { return to_string(axis) + " < " + to_string(axis.extent); }) +
         "]";
}

/// Each line, moved right once for each of these loops that is printed.
std::string indented(std::string_view lines, const std::vector<Var>& loops) {
  const auto depth = std::ranges::count_if(loops, [](const Var& axis) { return axis.extent != 1; });
  std::string text;
  for (const char letter : lines) {
    if (text.empty() || text.back() == '\n') text.append(2 * depth, ' ');
    text += letter;
  }
  return text;
}

}  // namespace

std::vector<Stage> components_of(const Stage& stage) {
  if (stage.siblings.empty()) return {stage};
  std::vector<Stage> components(stage.stores.size(), stage);
  for (size_t i = 0; i < components.size(); ++i) {
    components[i].term = i == 0 ? stage.term : stage.siblings[i - 1];
    components[i].siblings.clear();
    components[i].stores = {stage.stores[i]};
  }
  return components;
}

Sym terms_of(const Stage& stage) {
  constexpr int typical_merge_passes = 16;
  if (stage.order == Order::sorted) return stage.reduced[0].extent * typical_merge_passes;
  const Scalar length = segment_length(stage);
  if (!length) return product(extents_of(stage.reduced));
  std::vector<Var> segments = stage.axes;
  std::erase_if(segments, [&](const Var& axis) { return !uses(length, axis); });
  return ceil_div(stage.reduced[0].extent, max(product(extents_of(segments)), 1));
}

std::vector<Scalar> loads_in(const Stage& stage) {
  // One node over them all, so that what they share is visited once.
  return loads_in(Scalar({.op = Op::select, .operands = expressions_of(stage)}));
}

bool uses(const Stage& stage, const Var& variable) {
  ScalarNode all{.op = Op::select, .operands = expressions_of(stage)};
  for (const Store& store : stage.stores) {
    for (const std::vector<Sym>* more : {&store.indices, &store.conditions})
      all.indices.insert(all.indices.end(), more->begin(), more->end());
  }
  return uses(Scalar(std::move(all)), variable);
}

void change_expressions(Stage& stage, const std::function<Scalar(const Scalar&)>& change) {
  for (Binding& binding : stage.bindings) binding.value = change(binding.value);
  if (stage.guard.condition) stage.guard.condition = change(stage.guard.condition);
  if (stage.term) stage.term = change(stage.term);
  for (Scalar& sibling : stage.siblings) sibling = change(sibling);
  if (stage.of_block) stage.of_block = change(stage.of_block);
  if (stage.saturates) stage.saturates = change(stage.saturates);
  for (Scalar& part : stage.first) part = change(part);
  for (Store& store : stage.stores) {
    store.value = change(store.value);
    for (Scalar& lookup : store.lookups) lookup = change(lookup);
  }
}

Stage substitute(Stage stage, const Substitution& values) {
  change_expressions(stage, [&](const Scalar& x) { return substitute(x, values); });
  for (Store& store : stage.stores) {
    for (Sym& index : store.indices) index = substitute(index, values);
    for (Sym& condition : store.conditions) condition = substitute(condition, values);
  }
  return stage;
}

Store store_at(const Store& epilogue, const Substitution& values, const Scalar& result,
               std::vector<Sym> conditions) {
  const auto with_result = [&](ScalarNode node) {
    return node.op == Op::accumulator ? result : Scalar(std::move(node));
  };
  for (const Sym& condition : epilogue.conditions) conditions.push_back(substitute(condition, values));
  return {epilogue.buffer,
          {substitute(epilogue.indices[0], values)},
          transform(substitute(epilogue.value, values), with_result),
          std::move(conditions)};
}

std::vector<int> arguments_of(const Kernel& kernel, const std::vector<Buffer>& buffers) {
  std::set<int> used;
  for (const Stage& stage : kernel.stages) {
    for (const Scalar& access : loads_in(stage)) used.insert(access->tensor);
    for (const Store& store : stage.stores) used.insert(store.buffer);
  }
  std::erase_if(used, [&](int buffer) { return buffers[buffer].storage == Storage::scratch; });
  return {used.begin(), used.end()};
}

void put_in_loop(std::span<Stage> stages, const Var& axis) {
  for (Stage& stage : stages) stage.loops.insert(stage.loops.begin(), axis);
}

StageKind Stage::kind() const {
  if (order == Order::sorted) return StageKind::sort;
  if (order == Order::each_step) return term ? StageKind::scan : StageKind::scatter;
  if (tiling) return StageKind::contract;
  return term ? StageKind::reduce : StageKind::map;
}

std::string_view name_of(StageKind kind) {
  constexpr std::array<std::string_view, 6> names{"map", "reduce", "contract", "scan", "scatter", "sort"};
  return names.at(static_cast<size_t>(kind));
}

std::string to_string(const Stage& stage) {
  const std::vector<std::string> expressions = to_strings(expressions_of(stage));
  auto next = expressions.begin();
  std::string text;
  for (const Binding& binding : stage.bindings)
    text += fmt::format("  let {} = {}\n", to_string(binding.variable), *next++);
  text += fmt::format("  {} {}", name_of(stage.kind()), show_axes(stage.axes));
  if (!stage.term && !stage.reduced.empty()) text += " in turn over " + show_axes(stage.reduced);
  if (stage.tiling)
    text += fmt::format(" in tiles of {} rows by {} vectors", stage.tiling->rows, stage.tiling->vectors);
  if (stage.tiling && stage.tiling->multiplier.steps > 1)
    text += fmt::format(", with {}", stage.tiling->multiplier.name());
  if (stage.tiling && stage.tiling->products != GpuProducts::plain) text += ", with tensor cores";
  if (const Vectorization& wish = stage.vectorization; wish.rows != 0 || wish.vectors != 0)
    text += fmt::format(" in tiles of {} rows by {} vectors", wish.rows, wish.vectors);
  if (stage.vectorization.axis != contiguous_axis)
    text += stage.vectorization.axis == result_axis ? ", along its result" : ", along its terms";
  if (stage.tiling && stage.tiling->skips_padding) text += ", skipping padded taps";
  if (stage.guard.axis.extent != 1) text += ", for " + show_axes({stage.guard.axis});
  if (stage.guard.condition) text += ", if " + *next++;
  text += '\n';
  if (stage.term)
    text += fmt::format("    acc = {} over {} of {}\n", name_of(stage.combine), show_axes(stage.reduced),
                        *next++);
  for (size_t i = 0; i < stage.siblings.size(); ++i)
    text += fmt::format("    and for store {}, of {}\n", i + 1, *next++);
  if (stage.of_block)
    text += fmt::format("    but for each {}, adds {}\n", to_string(stage.reduced[0]), *next++);
  if (stage.saturates) text += fmt::format("    with vpmaddubsw, whose weights are split if {}\n", *next++);
  for (size_t i = 0; i < stage.first.size(); ++i) text += fmt::format("    {}\n", *next++);
  for (const Store& store : stage.stores) {
    text += fmt::format("    %{}{} = {}", store.buffer, bracketed(store.indices), *next++);
    for (size_t i = 0; i < store.limits.size(); ++i)
      text += fmt::format(", d{} = {} < {}", i, *next++, to_string(store.limits[i]));
    text += store.conditions.empty() ? "\n" : fmt::format(" when {}\n", bracketed(store.conditions));
  }
  return text;
}

std::string to_string(const Implementation& implementation) {
  constexpr std::array storage_names{"tensor", "packed", "shared", "scratch"};
  std::string text;
  for (size_t i = 0; i < implementation.buffers.size(); ++i) {
    const Buffer& buffer = implementation.buffers[i];
    text += fmt::format("%{} = {} {}[{}]\n", i, storage_names.at(static_cast<size_t>(buffer.storage)),
                        name_of(buffer.dtype), to_string(buffer.elements));
  }
  for (const Kernel& kernel : implementation.kernels) {
    text += fmt::format("{} in parallel over {}{}\n", kernel.prepares ? "prepare" : "run",
                        show_axes(kernel.parallel), kernel.runs == 1 ? "" : " if " + to_string(kernel.runs));
    std::vector<Var> open;
    for (const Stage& stage : kernel.stages) {
      open.erase(std::ranges::mismatch(open, stage.loops).in1, open.end());
      while (open.size() < stage.loops.size()) {
        const Var& axis = stage.loops[open.size()];
        if (axis.extent != 1) text += indented("  for " + show_axes({axis}) + "\n", open);
        open.push_back(axis);
      }
      text += indented(to_string(stage), open);
    }
  }
  return text;
}

}  // namespace strop
