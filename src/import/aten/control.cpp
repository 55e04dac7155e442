#include "import/aten/table.h"
#include "import/control/branch.h"
#include "import/control/grouped_matmul.h"
#include "import/control/loop.h"

// PyTorch's higher-order operators. `python/strop/_torch/control_flow.py` names their arguments.

namespace strop::aten {
namespace {

using namespace ops;
using control::Items;

std::vector<Value> values_of(const Items& items) {
  std::vector<Value> values;
  for (const control::Item& item : items) values.push_back(control::as_tensor(item));
  return values;
}

Value as_condition(Value x) { return reshape(cast(x, DType::boolean), {}); }

/// The results of one of the operator's graphs, which also takes the operands that all of them share.
Items apply_graph(const Call& c, std::string_view name, const Items& arguments = {}) {
  return c.graph_named(name)(values_of(arguments + Items(c.operands("shared"))));
}

Values cond(const Call& c) {
  const std::optional<Items> results = control::branch(
      c.flow, as_condition(c.operand("pred", DType::boolean)), [&] { return apply_graph(c, "if_true"); },
      [&] { return apply_graph(c, "if_false"); });
  if (!results) fail<Unsupported>("its branches differ in their results' types or axes");
  return values_of(*results);
}

Values while_loop(const Call& c) {
  const auto goes_on = [&](const Items& states) {
    return as_condition(control::as_tensor(apply_graph(c, "condition", states).at(0)));
  };
  const auto step = [&](const Sym&, const Items& states) {
    const Items next = apply_graph(c, "body", states);
    return Items(goes_on(next)) + next;
  };
  const Items initial = c.operands("initial");
  return values_of(repeat(c.flow, {.starts = goes_on(initial), .initial = initial, .step = step}));
}

/// A map is a scan without states.
Values scan_rows(const Call& c) {
  const std::vector<Value> inputs = c.operands("rows");
  const auto step = [&](const Sym& number, Items arguments) {
    for (const Value x : inputs) arguments.emplace_back(select(x, 0, number));
    return apply_graph(c, "body", arguments);
  };
  return values_of(
      repeat(c.flow, control::counted_loop(c.graph, inputs.at(0).size(0), c.operands("initial"), step)));
}

Value grouped_matmul(const Call& c, Value x, Value matrices, Value ends) {
  require<Unsupported>(x.rank() == 2 && matrices.rank() == 3, "only groups of rows are implemented");
  unify(c.graph, ends.size(0), matrices.size(0), "it needs an end for each group");
  return control::grouped_matmul(c.flow, x, ends,
                                 [&](const Sym& group) { return select(matrices, 0, group); });
}

}  // namespace

void add_control(Table& t) {
  add(t, {"higher_order.cond.default"}, cond);
  add(t, {"higher_order.while_loop.default"}, while_loop);
  add(t, {"higher_order.scan.default", "higher_order.map_impl.default"}, scan_rows);
  add(t, {"_grouped_mm.default"}, [](const Call& c) {
    require<Unsupported>(c.has("offs") && !c.has("bias"), "only offsets without a bias are implemented");
    return cast(grouped_matmul(c, c.tensor("self"), c.tensor("mat2"), c.tensor("offs")), c.result.dtype);
  });
  add(t, {"transformers.grouped_mm_fallback.default"}, [](const Call& c) {
    return grouped_matmul(c, c.tensor("input"), c.tensor("weight"), c.tensor("offs"));
  });
}

}  // namespace strop::aten
