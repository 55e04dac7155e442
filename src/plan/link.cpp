#include "plan/link.h"

#include <map>

#include "device/choice.h"
#include "ir/arithmetic.h"
#include "ir/ports.h"
#include "plan/in_place.h"
#include "plan/slots.h"
#include "sym/formula_of.h"

namespace strop {
namespace {

/// 0 in a call where the tensor is empty, and otherwise 1.
Sym has_elements(const Shape& shape) {
  Sym any = 1;
  for (const Sym& size : shape) any = min(any, size);
  return any;
}

Sym bytes_of(const Buffer& buffer) { return buffer.elements * size_of(buffer.dtype); }

/// A phase whose steps name temporary buffers by number, until `finish` turns those into slots.
struct PhaseBuilder {
  Place add_temporary(const Sym& bytes) {
    temporaries.push_back({bytes, length(phase.steps), length(phase.steps)});
    return {Place::Kind::slot, length(temporaries) - 1};
  }

  void add(Step step) {
    for (const Place& place : step.buffers) {
      if (place.kind == Place::Kind::slot) temporaries[place.index].last = length(phase.steps);
    }
    phase.steps.push_back(std::move(step));
  }

  /// A buffer from before a loop that the loop reads must last through all its steps.
  void end_repeat() {
    Repeat& repeat = phase.repeats.back();
    repeat.end = length(phase.steps);
    for (Lifetime& buffer : temporaries) {
      if (buffer.first < repeat.first && buffer.last >= repeat.first) buffer.last = repeat.end - 1;
    }
  }

  Phase finish() {
    const std::vector<int> slots = assign_slots(temporaries);
    for (size_t i = 0; i < slots.size(); ++i) {
      phase.slots.resize(std::max<size_t>(phase.slots.size(), slots[i] + 1));
      Formula bytes = formula_of(temporaries[i].bytes);
      if (!contains(phase.slots[slots[i]], bytes)) phase.slots[slots[i]].push_back(std::move(bytes));
    }
    for (Step& step : phase.steps) {
      for (Place& place : step.buffers) {
        if (place.kind == Place::Kind::slot) place.index = slots[place.index];
      }
    }
    return std::move(phase);
  }

  Phase phase;
  std::vector<Lifetime> temporaries;
};

class Linker {
 public:
  Linker(const Graph& graph, const Target& target, InPlace in_place)
      : graph_(graph), successors_(std::move(in_place.successors)) {
    plan_.may_replace = std::move(in_place.may_replace);
    plan_.threads = target.gpu ? available_cores() : target.threads;
    plan_.device = device_name_of(target);
    plan_.prepares_on_device = target.gpu && target.gpu->has_weights;
    plan_.instructions = target.instructions();
    plan_.weight_bytes.resize(graph.weight_count);
    plan_.weight_count = graph.weight_count;
    plan_.inputs.resize(graph.input_count);
    plan_.sizes = size_ranges(graph);
    for (const Check& check : graph.checks) plan_.checks.push_back({formula_of(check.margin), check.message});
    for (int id = 0; id < length(graph.nodes); ++id) place_source(id);
    for (const Output& output : graph.outputs) {
      places_[output.node] = {Place::Kind::output, length(plan_.outputs)};
      plan_.outputs.push_back(port_of(graph, output.name, graph.nodes[output.node], output.order));
    }
  }

  /// Adds those of the group's kernels that belong ahead of its loop, or else the others.
  void add_group(const Group& group, const BuiltGroup& built, int number, bool is_ahead) {
    enter_loop(is_ahead ? in_no_loop : group.step);
    if (contains(group.tensors[group.result()].shape, 0)) {
      places_.try_emplace(group.tensors[group.result()].node, Place{Place::Kind::prepared, 0});
      return;
    }
    for (const BuiltKernel& kernel : built.kernels) {
      if (leaves_loop(group, built, kernel) == is_ahead) add_kernel(group, built, kernel, number);
    }
  }

  Plan finish() {
    enter_loop(in_no_loop);
    plan_.prepare = prepare_.finish();
    plan_.run = run_.finish();
    return std::move(plan_);
  }

 private:
  /// Whether a kernel of a loop does the same at every step, and so can run once ahead of it.
  bool leaves_loop(const Group& group, const BuiltGroup& built, const BuiltKernel& kernel) const {
    const auto is_constant = [&](int argument) {
      if (built.buffers[argument].storage != Storage::tensor) return true;
      const GroupTensor& tensor = group.tensors[argument];
      return steps_[tensor.node] == in_no_loop && tensor.home.node == tensor.node;
    };
    return kernel.may_leave_loop && group.step != in_no_loop &&
           std::ranges::all_of(kernel.arguments, is_constant);
  }

  void add_kernel(const Group& group, const BuiltGroup& built, const BuiltKernel& kernel, int number) {
    const Sym is_needed = has_elements(group.tensors[group.result()].shape);
    PhaseBuilder& phase = kernel.prepares ? prepare_ : run_;
    Step step{kernel.code,
              {},
              formula_of(kernel.prepares ? kernel.work_items : kernel.work_items * is_needed),
              formula_of(kernel.scratch_bytes),
              group.origin,
              number,
              group.denormals == Denormals::flushed && !kernel.prepares};
    step.copies = kernel.arguments.size() == 2 && contains(kernel.arguments, copied_base(group).value_or(-1));
    for (const int argument : kernel.arguments) {
      const Buffer& buffer = built.buffers[argument];
      const bool is_tensor = buffer.storage == Storage::tensor;
      const bool lasts = buffer.storage == Storage::packed || (is_tensor && group.prepares);
      const int key = is_tensor ? holder_of(group.tensors[argument].home.node) : argument;
      std::map<int, Place>& known = is_tensor ? places_ : own_places_[number];
      if (!known.contains(key))
        known[key] = lasts ? add_prepared(bytes_of(buffer)) : phase.add_temporary(bytes_of(buffer));
      if (known[key].kind == Place::Kind::weight && !kernel.prepares && !graph_.nodes[key].lasts)
        known[key] = keep_copy(known[key], bytes_of(buffer));
      step.buffers.push_back(known[key]);
    }
    phase.add(std::move(step));
  }

  int holder_of(int node) const { return successors_.contains(node) ? successors_.at(node) : node; }

  void enter_loop(int step) {
    if (step == step_) return;
    if (std::exchange(step_, step) != in_no_loop) run_.end_repeat();
    if (step == in_no_loop) return;
    const Sym rows = graph_.nodes[loops_with_step(graph_, step).front()].shape[0];
    run_.phase.repeats.push_back(
        {.first = length(run_.phase.steps), .count = formula_of(rows - 1), .size = step});
  }

  void place_source(int id) {
    const Node& node = graph_.nodes[id];
    if (node.kind == NodeKind::input) {
      places_[id] = {Place::Kind::input, node.number};
      plan_.inputs[node.number] = port_of(graph_, node.name, node, node.order);
    } else if (node.kind == NodeKind::weight) {
      places_[id] = {Place::Kind::weight, node.number};
      plan_.weight_bytes.at(node.number) = product(node.shape).constant() * size_of(node.dtype);
    } else if (node.kind == NodeKind::constant) {
      places_[id] = {Place::Kind::weight, plan_.weight_count + length(plan_.constants)};
      std::string& bytes = plan_.constants.emplace_back(node.values.size() * size_of(node.dtype), '\0');
      for (int i = 0; i < length(node.values); ++i)
        write_element(bytes.data(), node.dtype, i, node.values[i]);
    }
  }

  /// In the order of first use, so that a call reads its weights as one stream.
  Place add_prepared(const Sym& bytes) {
    const Place place{Place::Kind::prepared, plan_.prepared_bytes};
    plan_.prepared_bytes += round_up(bytes.constant(), cache_line_bytes);
    return place;
  }

  /// For a weight that calls read as it is, and that the caller does not keep.
  Place keep_copy(const Place& weight, const Sym& bytes) {
    const Place copy = add_prepared(bytes);
    plan_.copies.push_back({weight.index, copy.index, bytes.constant()});
    return copy;
  }

  const Graph& graph_;
  std::map<int, int> successors_;
  Plan plan_;
  PhaseBuilder prepare_;
  PhaseBuilder run_;
  std::map<int, Place> places_;                     // by node
  std::map<int, std::map<int, Place>> own_places_;  // by group and buffer
  std::vector<int> steps_ = steps_of(graph_);
  int step_ = in_no_loop;
};

}  // namespace

Plan link(const Graph& graph, const std::vector<Group>& groups, const std::vector<const BuiltGroup*>& built,
          const Target& target) {
  Linker linker(graph, target, find_in_place(graph, groups));
  // Each run of groups that lie in one loop, or in none.
  for (int first = 0, end = 0; first < length(groups); first = end) {
    while (end < length(groups) && groups[end].step == groups[first].step) ++end;
    for (const bool is_ahead : {true, false}) {
      for (int i = first; i < end; ++i) linker.add_group(groups[i], *built[i], i, is_ahead);
    }
  }
  return linker.finish();
}

}  // namespace strop
