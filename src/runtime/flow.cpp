#include "runtime/flow.h"

#include <algorithm>

namespace strop {

bool assumes(const Action& action) {
  const auto is_assumption = [](const SizeCheck& check) { return check.assumption.has_value(); };
  const auto has_one = [](const Block& block) { return std::ranges::any_of(block.actions, assumes); };
  return std::ranges::any_of(action.checks, is_assumption) || std::ranges::any_of(action.blocks, has_one);
}

}  // namespace strop
