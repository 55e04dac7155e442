#include "ir/scalar.h"

#include <array>
#include <bit>
#include <map>
#include <set>

#include "base/error.h"
#include "ir/arithmetic.h"
#include "ir/bounds.h"
#include "ir/unsigned.h"
#include "runtime/functions.h"

namespace strop {
namespace {

constexpr std::array<std::string_view, 38> op_names{
    "literal", "index",      "load",        "acc",    "when",        "update",  "iterate", "call",
    "cast",    "bits",       "neg",         "abs",    "sqrt",        "round",   "exp",     "log",
    "erf",     "tanh",       "sin",         "cos",    "log_add_exp", "add",     "sub",     "mul",
    "div",     "shift_left", "shift_right", "min",    "max",         "and",     "or",      "xor",
    "less",    "less_equal", "equal",       "select", "fma",         "saturate"};
static_assert(op_names.size() == static_cast<size_t>(Op::saturate) + 1);

bool between(Op op, Op first, Op last) { return op >= first && op <= last; }

size_t arity_of(Op op) {
  if (op < Op::log_add_exp) return 1;
  return op < Op::select ? 2 : 3;
}

/// Throws if the operation is not defined for these operands.
DType result_type(Op op, const std::vector<Scalar>& operands) {
  require(op >= Op::bits && operands.size() == arity_of(op), "{} cannot take {} operands", name_of(op),
          operands.size());
  const DType dtype = operands.back()->dtype;
  for (size_t i = 0; i < operands.size(); ++i) {
    const DType expected = op == Op::select && i == 0 ? DType::boolean : dtype;
    require(operands[i]->dtype == expected, "{} cannot mix {} and {}", name_of(op),
            name_of(operands[i]->dtype), name_of(expected));
  }
  bool defined = true;
  if (op == Op::bits) {
    defined = widened(dtype) == dtype && dtype != DType::boolean;
  } else if (op == Op::saturate) {
    defined = dtype == DType::float32;
  } else if (op == Op::shift_left || op == Op::shift_right) {
    defined = is_integer(dtype);
  } else if (between(op, Op::sqrt, Op::log_add_exp) || op == Op::fma) {
    defined = is_float(dtype);
  } else if (between(op, Op::neg, Op::div)) {
    defined = dtype != DType::boolean;
  } else if (between(op, Op::bit_and, Op::bit_xor)) {
    defined = !is_float(dtype);
  }
  require<Unsupported>(defined, "{} is not implemented for {}", name_of(op), name_of(dtype));
  if (op == Op::bits) return type_with_same_bits(dtype);
  if (op == Op::saturate) return DType::int32;
  return between(op, Op::less, Op::equal) ? DType::boolean : dtype;
}

bool is_literal(const Scalar& x) { return x->op == Op::literal; }
bool is_one(const Scalar& x) { return is_literal(x) && (x->value.real == 1 || x->value.integer == 1); }

/// The operand that the operation leaves as it is, or empty. It uses only identities that hold for NaN,
/// infinities and the sign of zero.
Scalar without_identity(Op op, const std::vector<Scalar>& x) {
  if (op == Op::select && is_literal(x[0])) return is_one(x[0]) ? x[1] : x[2];
  if ((op == Op::mul || op == Op::div) && is_one(x[1])) return x[0];
  if (op == Op::mul && is_one(x[0])) return x[1];
  if ((op == Op::sub || (op == Op::add && is_integer(x[0]->dtype))) && is_zero(x[1])) return x[0];
  if (op == Op::bit_and && x[0]->dtype == DType::boolean && is_one(x[0])) return x[1];
  return {};
}

/// (a + 1) - 3 as a + -2, and (a + b) - b as a: a zero point is often added and taken off again.
Scalar with_joined_offsets(Op op, const std::vector<Scalar>& x) {
  if (op == Op::sub && x[0]->dtype == DType::int32 && x[0]->op == Op::add && x[0]->operands[1] == x[1])
    return x[0]->operands[0];
  const auto is_offset = [](Op outer, const std::vector<Scalar>& operands) {
    return between(outer, Op::add, Op::sub) && operands[1]->dtype == DType::int32 && is_literal(operands[1]);
  };
  if (!is_offset(op, x) || !is_offset(x[0]->op, x[0]->operands)) return {};
  const Scalar inner = apply(x[0]->op, {literal(DType::int32, 0.0), x[0]->operands[1]});
  return x[0]->operands[0] + apply(op, {inner, x[1]});
}

}  // namespace

std::string_view name_of(Op op) { return op_names.at(static_cast<size_t>(op)); }

std::optional<Op> op_named(std::string_view name) {
  const auto* found = std::ranges::find(op_names, name);
  return found == op_names.end() ? std::nullopt : std::optional(static_cast<Op>(found - op_names.begin()));
}

Scalar::Scalar(ScalarNode node) {
  node.digest = digest_of({static_cast<int64_t>(node.op), static_cast<int64_t>(node.dtype), node.tensor,
                           std::bit_cast<int64_t>(node.value.real), node.value.integer});
  for (const Scalar& operand : node.operands) node.digest = node.digest.then(operand->digest);
  for (const Sym& index : node.indices) node.digest = node.digest.then(index.digest());
  for (const Sym& limit : node.limits) node.digest = node.digest.then(limit.digest());
  node_ = std::make_shared<const ScalarNode>(std::move(node));
}

bool operator==(const Scalar& a, const Scalar& b) { return a && b ? a->digest == b->digest : !a && !b; }

Scalar literal(DType dtype, Number value) {
  return Scalar(
      {.dtype = dtype, .value = convert(value, is_float(dtype) ? DType::float64 : DType::int64, dtype)});
}

Scalar literal(DType dtype, double value) {
  return literal(dtype, convert({.real = value}, DType::float64, dtype));
}

Scalar index_value(const Sym& e) {
  if (e.is_constant()) return literal(DType::int64, Number{.integer = e.constant()});
  return Scalar({.op = Op::index, .dtype = DType::int64, .indices = {e}});
}

Scalar accumulator(DType dtype) { return Scalar({.op = Op::accumulator, .dtype = dtype}); }

Scalar load(int tensor, DType dtype, std::vector<Sym> indices) {
  return Scalar({.op = Op::load, .dtype = dtype, .indices = std::move(indices), .tensor = tensor});
}

Scalar when(const std::vector<Sym>& conditions, const Scalar& inside, const Scalar& outside) {
  require(inside->dtype == outside->dtype, "when cannot mix {} and {}", name_of(inside->dtype),
          name_of(outside->dtype));
  if (inside->op == Op::when && inside->operands[1] == outside) {
    std::vector<Sym> all = conditions;
    all.insert(all.end(), inside->indices.begin(), inside->indices.end());
    return when(all, inside->operands[0], outside);
  }
  std::vector<Sym> open;
  for (const Sym& condition : conditions) {
    if (never_negative(condition)) continue;
    if (never_negative(-1 - condition)) return outside;
    // Of two that differ by a constant, the smaller implies the other.
    const auto twin =
        std::ranges::find_if(open, [&](const Sym& kept) { return (kept - condition).is_constant(); });
    if (twin == open.end()) {
      open.push_back(condition);
    } else {
      *twin = min(*twin, condition);
    }
  }
  if (open.empty()) return inside;
  return Scalar({.op = Op::when, .dtype = inside->dtype, .operands = {inside, outside}, .indices = open});
}

Scalar cast(const Scalar& x, DType dtype) {
  if (x->dtype == dtype) return x;
  if (Scalar spelled_out = cast_with_uint64(x, dtype)) return spelled_out;
  if (is_literal(x)) return literal(dtype, convert(x->value, x->dtype, dtype));
  if (x->op == Op::cast && x->operands[0]->dtype == dtype && widened(dtype) == x->dtype)
    return x->operands[0];
  if (x->op == Op::cast && has_bounds(x->dtype) && has_bounds(x->operands[0]->dtype) &&
      fits(x->operands[0], x->dtype)) {
    return cast(x->operands[0], dtype);
  }
  return Scalar({.op = Op::cast, .dtype = dtype, .operands = {x}});
}

Scalar call(std::string_view function, std::vector<Scalar> operands) {
  const Function* found = function_named(function);
  if (found == nullptr || found->arity != length(operands))
    fail("there is no function {} of {} operands", function, operands.size());
  const DType dtype = operands[0]->dtype;
  require<Unsupported>(is_float(dtype) && operands.back()->dtype == dtype, "{} is not implemented for {}",
                       function, name_of(dtype));
  if (std::ranges::all_of(operands, is_literal)) {
    return literal(dtype, compute(function, operands.front()->value.real, operands.back()->value.real));
  }
  for (Scalar& operand : operands) operand = widen(operand);
  return cast(Scalar({.op = Op::call,
                      .dtype = widened(dtype),
                      .operands = std::move(operands),
                      .value = {.integer = found - functions().data()}}),
              dtype);
}

std::string_view function_of(const Scalar& x) { return functions()[x->value.integer].name; }

Scalar apply(Op op, std::vector<Scalar> operands) {
  if ((op == Op::add || op == Op::mul) && !operands.empty() && operands[0]->dtype == DType::boolean) {
    op = op == Op::add ? Op::bit_or : Op::bit_and;
  }
  const DType dtype = result_type(op, operands);
  if (Scalar simpler = without_identity(op, operands)) return simpler;
  if (Scalar joined = with_joined_offsets(op, operands)) return joined;
  if (operands.back()->dtype == DType::uint64) {
    if (Scalar spelled_out = apply_to_uint64(op, operands)) return spelled_out;
  }
  if (widened(dtype) != dtype && (between(op, Op::neg, Op::shift_right) || op == Op::fma)) {
    for (Scalar& operand : operands) operand = widen(operand);
    return cast(apply(op, std::move(operands)), dtype);
  }
  // That error is left to the call, which may never evaluate it.
  const bool divides_by_zero = op == Op::div && is_integer(dtype) && is_zero(operands[1]);
  if (std::ranges::all_of(operands, is_literal) && !divides_by_zero) {
    std::array<Number, 3> values;
    std::ranges::transform(operands, values.begin(), [](const Scalar& x) { return x->value; });
    return literal(dtype, compute(op, operands.back()->dtype, values));
  }
  return Scalar({.op = op, .dtype = dtype, .operands = std::move(operands)});
}

bool is_zero(const Scalar& x) {
  return is_literal(x) && x->value.integer == 0 && std::bit_cast<int64_t>(x->value.real) == 0;
}

void visit(const Scalar& x, const std::function<void(const Scalar&)>& visitor) {
  std::set<Digest> seen;
  const std::function<void(const Scalar&)> walk = [&](const Scalar& node) {
    if (!seen.insert(node->digest).second) return;
    for (const Scalar& operand : node->operands) walk(operand);
    visitor(node);
  };
  if (x) walk(x);
}

bool any_part(const Scalar& x, const std::function<bool(const Scalar&)>& holds) {
  bool found = false;
  visit(x, [&](const Scalar& part) { found = found || holds(part); });
  return found;
}

std::vector<Scalar> loads_in(const Scalar& x) {
  std::vector<Scalar> loads;
  visit(x, [&](const Scalar& node) {
    if (node->op == Op::load) loads.push_back(node);
  });
  return loads;
}

bool uses(const Scalar& x, const Var& variable) {
  return any_part(x, [&](const Scalar& part) {
    return std::ranges::any_of(part->indices, [&](const Sym& index) { return uses(index, variable); });
  });
}

bool uses_any(const Scalar& x, const std::vector<Var>& variables) {
  return std::ranges::any_of(variables, [&](const Var& variable) { return uses(x, variable); });
}

Scalar transform(const Scalar& x, const std::function<Scalar(ScalarNode)>& change) {
  if (!x) return x;
  std::map<Digest, Scalar> changed;
  visit(x, [&](const Scalar& old) {
    ScalarNode node = *old;
    for (Scalar& operand : node.operands) operand = changed.at(operand->digest);
    changed.emplace(old->digest, change(std::move(node)));
  });
  return changed.at(x->digest);
}

Scalar rebuild(ScalarNode node) {
  switch (node.op) {
    case Op::literal:
    case Op::load:
    case Op::update:
    case Op::iterate:
    case Op::call:
    case Op::accumulator: return Scalar(std::move(node));
    case Op::index: return index_value(node.indices[0]);
    case Op::when: return when(node.indices, node.operands[0], node.operands[1]);
    case Op::cast: return cast(node.operands[0], node.dtype);
    default: return apply(node.op, std::move(node.operands));
  }
}

Scalar substitute(const Scalar& x, const Substitution& values) {
  return transform(x, [&](ScalarNode node) {
    for (Sym& index : node.indices) index = substitute(index, values);
    return rebuild(std::move(node));
  });
}

Scalar replace_loads(const Scalar& x, const std::function<Scalar(const Scalar&)>& replacement) {
  return transform(x, [&](ScalarNode node) {
    return node.op == Op::load ? replacement(Scalar(std::move(node))) : rebuild(std::move(node));
  });
}

Scalar renumber_tensors(const Scalar& x, const std::function<int(int)>& new_number) {
  return transform(x, [&](ScalarNode node) {
    if (node.op == Op::load) node.tensor = new_number(node.tensor);
    return Scalar(std::move(node));
  });
}

int cost_of(const Scalar& x) {
  constexpr int transcendental = 16;
  constexpr int division = 4;
  int cost = 0;
  visit(x, [&](const Scalar& node) {
    if (between(node->op, Op::exp, Op::log_add_exp) || node->op == Op::call) {
      cost += transcendental;
    } else if (node->op != Op::literal && node->op != Op::accumulator) {
      cost += node->op == Op::div || node->op == Op::sqrt ? division : 1;
    }
  });
  return cost;
}

}  // namespace strop
