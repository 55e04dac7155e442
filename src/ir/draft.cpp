#include "ir/draft.h"

#include <map>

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

void number_registers(Block& block, std::map<int, int>& numbers) {
  const auto renumber = [&](std::vector<int>& ids) {
    for (int& id : ids) id = numbers.try_emplace(id, length(numbers)).first->second;
  };
  renumber(block.parameters);
  for (Action& action : block.actions) {
    renumber(action.operands);
    renumber(action.results);
    for (Block& inner : action.blocks) number_registers(inner, numbers);
  }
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

}  // namespace

void add_operands(const Action& action, std::set<int>& operands) {
  operands.insert(action.operands.begin(), action.operands.end());
  for (const Block& block : action.blocks) {
    for (const Action& inner : block.actions) add_operands(inner, operands);
  }
}

void settle_registers(Flow& flow) {
  mark_outputs(flow);
  std::map<int, int> numbers;
  number_registers(flow.main, numbers);
  mark_dying(flow.main);
  flow.registers = length(numbers);
}

}  // namespace strop
