#include "ir/draft.h"

namespace strop {
namespace {

/// A register dies in the block that defines it, after the last action that reads it at any depth.
void mark_dying(Block& block) {
  std::map<int, size_t> last_use;
  for (const int parameter : block.parameters) last_use[parameter] = 0;
  for (size_t i = 0; i < block.actions.size(); ++i) {
    Action& action = block.actions[i];
    std::set<int> read;
    add_operands(action, read);
    for (const int operand : read) {
      if (last_use.contains(operand)) last_use[operand] = i;
    }
    for (const int result : action.results) last_use[result] = i;
    for (Block& inner : action.blocks) mark_dying(inner);
  }
  for (const auto& [id, position] : last_use) block.actions[position].dying.push_back(id);
}

/// Lets the runs of the main block write straight into the caller's outputs.
void mark_outputs(Flow& flow) {
  std::map<int, int> outputs;  // by register
  auto yielded = flow.main.actions.back().operands.begin();
  for (int output = 0; output < length(flow.outputs); ++output) {
    if (flow.outputs[output] != Form::nothing) outputs.try_emplace(*yielded++, output);
  }
  for (Action& action : flow.main.actions) {
    for (size_t i = 0; i < action.outputs.size(); ++i) {
      if (outputs.contains(action.results[i])) action.outputs[i] = outputs[action.results[i]];
    }
  }
}

void for_each_action(Block& block, const std::function<void(Action&)>& visit) {
  for (Action& action : block.actions) {
    visit(action);
    for (Block& inner : action.blocks) for_each_action(inner, visit);
  }
}

void renumber_registers(Block& block, const std::function<int(int)>& number_of) {
  const auto renumber = [&](std::vector<int>& ids) { std::ranges::transform(ids, ids.begin(), number_of); };
  renumber(block.parameters);
  for (Action& action : block.actions) {
    renumber(action.operands);
    renumber(action.results);
    for (Block& inner : action.blocks) renumber_registers(inner, number_of);
  }
}

/// The action that reads a flow's sizes off its inputs, as a call of it does.
Action measure_inputs(const Flow& flow) {
  Action measure{.kind = Action::Kind::measure};
  for (size_t input = 0; input < flow.signature.inputs.size(); ++input) {
    const std::vector<Formula>& shape = flow.signature.inputs[input].shape;
    for (int axis = 0; axis < length(shape); ++axis) {
      const std::optional<int64_t> size = shape[axis].as_size();
      if (!size) continue;
      measure.operands.push_back(flow.main.parameters[input]);
      measure.readings.push_back({Reading::Kind::axis, static_cast<int>(*size), axis});
    }
  }
  return measure;
}

void shift_sizes(Action& action, int first) {
  const auto shift = [&](Formula& formula) {
    for (Formula::Item& item : formula.items) item.value += item.code == Formula::Code::size ? first : 0;
  };
  std::ranges::for_each(action.numbers, shift);
  for (SizeCheck& check : action.checks) shift(check.margin);
  for (Reading& reading : action.readings) reading.size += first;
}

}  // namespace

Draft draft_of(Graph graph) {
  Flow flow{};
  flow.arguments = first_integers(graph.input_count);
  flow.main.parameters.resize(graph.input_count);
  for (int id = 0; id < length(graph.nodes); ++id) {
    if (graph.nodes[id].kind == NodeKind::input) flow.main.parameters[graph.nodes[id].number] = id;
  }
  flow.outputs.assign(graph.outputs.size(), Form::tensor);
  return {std::move(graph), std::move(flow)};
}

Flow with_call_inlined(Flow flow, Flow callee, int first_program) {
  std::vector<Action>& actions = flow.main.actions;
  const auto call = std::ranges::find(actions, Action::Kind::call, &Action::kind);
  if (call == actions.end()) return flow;
  std::vector<Action>& inner = callee.main.actions;
  inner.insert(inner.begin(), measure_inputs(callee));
  for_each_action(callee.main, [&](Action& action) {
    shift_sizes(action, length(flow.signature.sizes));
    action.program += action.kind == Action::Kind::run ? first_program : 0;
  });
  inner.front().checks = call->checks;
  std::ranges::copy(callee.signature.sizes, std::back_inserter(flow.signature.sizes));

  std::map<int, int> operands;  // by parameter
  for (size_t i = 0; i < call->operands.size(); ++i)
    operands[callee.main.parameters.at(i)] = call->operands[i];
  renumber_registers(callee.main,
                     [&](int id) { return operands.contains(id) ? operands[id] : flow.registers + id; });
  std::map<int, int> yielded;  // by result
  for (size_t i = 0; i < call->results.size(); ++i) yielded[call->results[i]] = inner.back().operands.at(i);
  inner.back() = {.kind = Action::Kind::measure, .checks = inner.back().checks};
  actions.insert(actions.erase(call), inner.begin(), inner.end());
  renumber_registers(flow.main, [&](int id) { return yielded.contains(id) ? yielded[id] : id; });
  for_each_action(flow.main, [](Action& action) {
    action.dying.clear();
    std::ranges::fill(action.outputs, -1);
  });
  settle_registers(flow);
  return flow;
}

void add_operands(const Action& action, std::set<int>& operands) {
  operands.insert(action.operands.begin(), action.operands.end());
  for (const Block& block : action.blocks) {
    for (const Action& inner : block.actions) add_operands(inner, operands);
  }
}

void settle_registers(Flow& flow) {
  mark_outputs(flow);
  std::map<int, int> numbers;
  renumber_registers(flow.main,
                     [&](int id) { return numbers.try_emplace(id, length(numbers)).first->second; });
  mark_dying(flow.main);
  flow.registers = length(numbers);
}

}  // namespace strop
