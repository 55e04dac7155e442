#include "runtime/formula.h"

#include <array>

#include "base/error.h"
#include "base/numbers.h"

namespace strop {
namespace {

/// A longer formula has its stack on the heap.
constexpr size_t most_items_of_a_short_one = 128;

int64_t combine(Formula::Code code, int64_t a, int64_t b) {
  using Code = Formula::Code;
  int64_t result = 0;
  bool overflow = false;
  switch (code) {
    case Code::add: overflow = __builtin_add_overflow(a, b, &result); break;
    case Code::multiply: overflow = __builtin_mul_overflow(a, b, &result); break;
    case Code::divide: return floor_div(a, std::max<int64_t>(b, 1));
    case Code::modulo: return floor_mod(a, std::max<int64_t>(b, 1));
    case Code::minimum: return std::min(a, b);
    default: return std::max(a, b);
  }
  require<InputError>(!overflow, "the inputs are so large that a size overflows 64 bits");
  return result;
}

}  // namespace

int64_t Formula::evaluate(std::span<const int64_t> sizes) const {
  // NOLINTNEXTLINE(*-member-init): clearing it would cost more than most formulas
  std::array<int64_t, most_items_of_a_short_one> near;
  std::vector<int64_t> far(items.size() > near.size() ? items.size() : 0);
  int64_t* stack = far.empty() ? near.data() : far.data();
  stack[0] = 0;
  size_t top = 0;
  for (const Item& item : items) {
    if (item.code == Code::constant || item.code == Code::size) {
      stack[top++] = item.code == Code::size ? sizes[item.value] : item.value;
    } else {
      --top;
      stack[top - 1] = combine(item.code, stack[top - 1], stack[top]);
    }
  }
  return stack[0];
}

std::optional<int64_t> Formula::as_size() const {
  if (items.size() == 1 && items[0].code == Code::size) return items[0].value;
  return std::nullopt;
}

}  // namespace strop
