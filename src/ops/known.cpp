#include "ops/known.h"

#include <map>

namespace strop::ops {
namespace {

constexpr int64_t most_elements = 64;

bool is_whole(const Scalar& x) { return (x->op == Op::literal || x->op == Op::index) && !is_float(x->dtype); }
Sym whole_value(const Scalar& x) { return x->op == Op::index ? x->indices[0] : Sym(x->value.integer); }

/// True if `yes` is sure to be ≥ 0, and false if `no` is.
Scalar decided(const Sym& yes, const Sym& no) {
  if (never_negative(yes)) return literal(DType::boolean, 1.0);
  return never_negative(no) ? literal(DType::boolean, 0.0) : Scalar();
}

/// An operation on two int64 expressions as one expression; empty where there is none.
Scalar combined(Op op, const Sym& a, const Sym& b) {
  switch (op) {
    case Op::add: return index_value(a + b);
    case Op::sub: return index_value(a - b);
    case Op::mul: return index_value(a * b);
    case Op::div: return never_negative(a) && never_negative(b - 1) ? index_value(a / b) : Scalar();
    case Op::min: return index_value(min(a, b));
    case Op::max: return index_value(max(a, b));
    case Op::less: return decided(b - a - 1, a - b);
    case Op::less_equal: return decided(b - a, a - b - 1);
    case Op::equal: return decided(a == b ? 0 : -1, max(a - b, b - a) - 1);
    default: return {};
  }
}

/// Follows loads back to constants and sizes. What it cannot resolve stays in the result.
class Resolver {
 public:
  explicit Resolver(const Graph& graph) : graph_(graph) {}

  Scalar resolve(const Scalar& x) {
    return transform(x, [&](ScalarNode node) {
      if (node.op == Op::load) return element(Scalar(std::move(node)));
      Scalar result = rebuild(std::move(node));
      const std::vector<Scalar>& operands = result->operands;
      if (operands.empty() || !std::ranges::all_of(operands, is_whole)) return result;
      if (result->op == Op::neg) return index_value(-whole_value(operands[0]));
      if (operands.size() != 2) return result;
      const Scalar simpler = combined(result->op, whole_value(operands[0]), whole_value(operands[1]));
      return simpler ? simpler : result;
    });
  }

 private:
  Scalar element(const Scalar& access) {
    if (const auto found = resolved_.find(access->digest); found != resolved_.end()) return found->second;
    if (!std::ranges::all_of(access->operands, is_whole)) return access;
    Substitution lookups;
    for (const Scalar& lookup : access->operands) {
      lookups.emplace_back(lookup_var(length(lookups), 0), whole_value(lookup));
    }
    const Node& node = graph_.nodes[access->tensor];
    Index index;
    for (const Sym& e : access->indices) {
      const Sym& size = node.shape[index.size()];
      const Sym& at = index.emplace_back(substitute(e, lookups));
      if (!at.is_constant() || at.constant() < 0 || !never_negative(size - 1 - at)) return access;
    }
    if (node.kind == NodeKind::constant)
      return literal(node.dtype, node.values[flatten(index, node.shape).constant()]);
    if (!node.is_map()) return access;
    const Scalar value = resolve(substitute(node.body, pair_up(axes_of(node), index)));
    return resolved_[access->digest] = value->operands.empty() ? value : access;
  }

  const Graph& graph_;
  std::map<Digest, Scalar> resolved_;
};

}  // namespace

std::optional<std::vector<Sym>> known_integers(Value x) {
  const Sym count = product(x.shape());
  if (!count.is_constant() || count.constant() > most_elements) return std::nullopt;
  Resolver resolver(*x.graph);
  std::vector<Sym> values;
  for (int64_t position = 0; position < count.constant(); ++position) {
    const Scalar element = resolver.resolve(x(unflatten(position, x.shape())));
    if (!is_whole(element)) return std::nullopt;
    values.push_back(whole_value(element));
  }
  return values;
}

std::optional<Scalar> known_scalar(Value x) {
  if (product(x.shape()) != 1) return std::nullopt;
  const Scalar element = Resolver(*x.graph).resolve(x(Index(x.rank())));
  return element->op == Op::literal ? std::optional(element) : std::nullopt;
}

}  // namespace strop::ops
