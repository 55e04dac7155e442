#include "import/control/branch.h"

#include "ops/constant_folding.h"
#include "ops/pointwise.h"

namespace strop::control {

Items refuse(FlowBuilder& flow, const Error& error) {
  return flow.emit({.kind = Action::Kind::refuse, .summary = error.what()});
}

std::optional<Items> branch(FlowBuilder& flow, Value condition, const Part& if_true, const Part& if_false) {
  if (const auto folded = ops::folded_scalar(condition)) return is_zero(*folded) ? if_false() : if_true();
  const int first_size = length(flow.graph.sizes);
  Action action{
      .kind = Action::Kind::branch, .operands = {condition.id}, .summary = "a choice between two graphs"};
  std::vector<std::vector<Type>> types;
  for (const Part* part : {&if_true, &if_false}) {
    try {
      Recorded recorded = flow.record([&] { return in_each_case(flow, *part); });
      types.push_back(types_outside(recorded.yielded, first_size));
      action.blocks.push_back(std::move(recorded.block));
    } catch (const Unsupported&) {
      throw;
    } catch (const Error& error) {
      if (types.size() < action.blocks.size()) throw;  // the other part has failed too
      action.blocks.push_back(flow.record([&] { return refuse(flow, error); }).block);
    }
  }
  const auto common = merged(types.front(), types.back());
  return common ? std::optional(flow.emit(std::move(action), *common)) : std::nullopt;
}

ops::RunTime run_time_of(FlowBuilder& flow) {
  using Own = ops::RunTime::Part;
  return {[&flow](Value count, int64_t most) { return flow.read_size(count, most); },
          [&flow](Value condition, const Own& if_true, const Own& if_false) {
            std::vector<Value> results;
            const std::optional<Items> items = branch(flow, condition, if_true, if_false);
            for (const Item& item : items.value_or(Items())) results.push_back(as_tensor(item));
            return results;
          }};
}

Items in_each_case(FlowBuilder& flow, const Part& part) {
  Sym margin;
  try {
    return part();
  } catch (const Undecided& undecided) {
    margin = undecided.margin;
  }
  const auto given = [&](bool holds) -> Part {
    return [&, holds] {
      flow.decide(margin, holds);
      return in_each_case(flow, part);
    };
  };
  const Value holds = ops::full(flow.graph, {}, apply(Op::less_equal, {index_value(0), index_value(margin)}));
  if (std::optional<Items> results = branch(flow, holds, given(true), given(false))) return *results;
  return given(false)();  // the two cannot meet again, so every step must take the second
}

}  // namespace strop::control
