#include "lower/strides.h"

#include "base/numbers.h"

namespace strop {
namespace {

constexpr int most_strides = 3;           // each takes a register for the whole loop
constexpr int64_t free_in_addresses = 2;  // of floats, since an address scales its index by up to 8

/// What `product` multiplies the loop's counter by, if that is worth carrying.
Reg stride_in(const LoopFunction& function, Reg loop, const Instruction& product) {
  const bool is_product = product.code == Code::operation && product.op == Op::mul && product.type.lanes == 1;
  if (!is_product || !contains(product.operands, loop)) return Reg::none;
  const Reg stride = product.operands[product.operands[0] == loop ? 1 : 0];
  const Instruction& made = function[stride];
  if (made.code == Code::constant)
    return std::abs(made.value.integer) > free_in_addresses ? stride : Reg::none;
  const bool varies = stride == loop || made.code == Code::carried || contains(function[loop].body, stride);
  return varies ? Reg::none : stride;
}

Reg define(LoopFunction& function, Instruction instruction) {
  function.instructions.push_back(std::move(instruction));
  return static_cast<Reg>(function.instructions.size() - 1);
}

void carry(LoopFunction& function, Reg loop, Reg product, Reg stride) {
  const Type index{Element::int64};
  const Instruction carried{.code = Code::carried, .type = index};
  const Reg next = define(function, {.code = Code::operation, .type = index, .operands = {product, stride}});
  const Reg zero = define(function, {.code = Code::constant, .type = index});
  function[product] = carried;
  function[loop].carried.push_back({zero, product, next, define(function, carried)});
  std::erase(function[loop].body, product);
  function[loop].body.push_back(next);
}

}  // namespace

LoopFunction carry_strides(LoopFunction function) {
  const std::vector<bool> live = live_values(function);
  const auto is_loop = [&](Reg reg) { return function[reg].code == Code::loop; };
  for (int n = 0; n < length(live); ++n) {
    const auto loop = static_cast<Reg>(n);
    if (!is_loop(loop) || std::ranges::any_of(function[loop].body, is_loop)) continue;
    std::vector<std::pair<Reg, Reg>> products;
    for (const Reg reg : function[loop].body) {
      const Reg stride = stride_in(function, loop, function[reg]);
      if (stride != Reg::none && live[static_cast<size_t>(reg)]) products.emplace_back(reg, stride);
    }
    if (length(products) > most_strides) continue;
    for (const auto& [product, stride] : products) carry(function, loop, product, stride);
  }
  return function;
}

}  // namespace strop
