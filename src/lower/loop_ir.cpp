#include "lower/loop_ir.h"

namespace strop {
namespace {

void mark(const LoopFunction& function, Reg reg, std::vector<bool>& live) {
  if (live[static_cast<size_t>(reg)]) return;
  live[static_cast<size_t>(reg)] = true;
  for (const Reg operand : function[reg].operands) mark(function, operand, live);
}

void mark_effects(const LoopFunction& function, const std::vector<Reg>& body, std::vector<bool>& live) {
  for (const Reg reg : body) {
    const Instruction& instruction = function[reg];
    if (instruction.code >= Code::store) mark(function, reg, live);
    for (const Carried& carried : instruction.carried) {
      mark(function, carried.initial, live);
      mark(function, carried.next, live);
    }
    mark_effects(function, instruction.body, live);
  }
}

}  // namespace

std::vector<bool> live_values(const LoopFunction& function) {
  std::vector<bool> live(function.instructions.size());
  mark_effects(function, function.body, live);
  return live;
}

}  // namespace strop
