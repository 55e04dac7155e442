#include "ops/constant_folding.h"

#include <map>

namespace strop::ops {
namespace {

/// Enough for the longest list of sizes, which is a pad before and after each axis.
constexpr int64_t most_elements = 2 * most_axes;

/// Chains of shape operators are far shorter. A longer one is computed at run time, and spares the stack.
constexpr int longest_chain = 200;

/// A larger constant stands for "to the end", and arithmetic on it would overflow.
bool is_moderate(const Sym& e) {
  constexpr int64_t limit = int64_t{1} << 48;
  constexpr size_t most_terms = 16;
  constexpr size_t most_factors = 8;
  const auto fits = [](int64_t value) { return value > -limit && value < limit; };
  return fits(e.constant()) && e.terms().size() <= most_terms &&
         std::ranges::all_of(e.terms(), [&](const Term& term) {
           return fits(term.coefficient) && term.factors.size() <= most_factors;
         });
}

bool is_whole(const Scalar& x) { return (x->op == Op::literal || x->op == Op::index) && !is_float(x->dtype); }
Sym whole_value(const Scalar& x) { return x->op == Op::index ? x->indices[0] : Sym(x->value.integer); }

/// The literal true if `yes` is sure to be ≥ 0, false if `no` is, and otherwise empty.
Scalar decided(const Sym& yes, const Sym& no) {
  if (never_negative(yes)) return literal(DType::boolean, 1.0);
  return never_negative(no) ? literal(DType::boolean, 0.0) : Scalar();
}

/// An operation on two int64 expressions as one expression; empty where there is none.
Scalar combined(Op op, const Sym& a, const Sym& b) {
  if (!is_moderate(a) || !is_moderate(b)) {
    // Such a constant lies beyond any size, so which is less follows from its sign.
    const Interval x = range_of(a);
    const Interval y = range_of(b);
    if (x.max >= y.min && y.max >= x.min) return {};
    if (op == Op::min || op == Op::max) return index_value((x.max < y.min) == (op == Op::min) ? a : b);
    return op >= Op::less && op <= Op::equal
               ? literal(DType::boolean, op != Op::equal && x.max < y.min ? 1 : 0)
               : Scalar();
  }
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

/// Sizes often pass through int32 or float64 on their way, and come back as they were.
Scalar uncast(const Scalar& x) {
  const Scalar& between = x->operands[0];
  if (x->dtype != DType::int64 || between->op != Op::cast || between->operands[0]->op != Op::index) return x;
  const Interval range = range_of(whole_value(between->operands[0]));
  const bool is_exact = between->dtype == DType::float64 || between->dtype == DType::int32;
  return is_exact && range.min >= -largest_size && range.max <= largest_size ? between->operands[0] : x;
}

/// Follows loads back to constants and sizes. What it cannot resolve stays in the result.
class Resolver {
 public:
  explicit Resolver(const Graph& graph) : graph_(graph) {}

  Scalar resolve(const Scalar& x) {
    return transform(x, [&](ScalarNode node) {
      if (node.op == Op::load) return element(Scalar(std::move(node)));
      Scalar result = rebuild(std::move(node));
      if (result->op == Op::cast) return uncast(result);
      const std::vector<Scalar>& operands = result->operands;
      if (operands.empty() || !std::ranges::all_of(operands, is_whole)) return result;
      if (result->op == Op::neg && is_moderate(whole_value(operands[0])))
        return index_value(-whole_value(operands[0]));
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
    const Sym terms = product(node.reduced);
    const bool is_short = node.is_reduction() && terms.is_constant() && terms.constant() <= most_elements;
    if ((!node.is_map() && !is_short) || depth_ >= longest_chain) return access;
    ++depth_;
    const Scalar body = substitute(node.body, pair_up(axes_of(node), index));
    const auto term = [&](int64_t n) {
      return substitute(body, pair_up(reduce_axes_of(node), unflatten(n, node.reduced)));
    };
    Scalar value = resolve(term(0));
    for (int64_t n = 1; n < terms.constant() && is_resolved(value); ++n)
      value = resolve(apply(node.combine, {value, term(n)}));
    --depth_;
    return resolved_[access->digest] = is_resolved(value) ? value : access;
  }

  static bool is_resolved(const Scalar& x) {
    const Scalar& inner = x->op == Op::cast ? x->operands[0] : x;
    return inner->op == Op::literal || inner->op == Op::index;
  }

  const Graph& graph_;
  std::map<Digest, Scalar> resolved_;
  int depth_ = 0;
};

}  // namespace

std::optional<std::vector<Sym>> folded_integers(Value x) {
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

Scalar resolved(const Graph& graph, const Scalar& x) { return Resolver(graph).resolve(x); }

std::optional<Scalar> folded_scalar(Value x) {
  if (product(x.shape()) != 1) return std::nullopt;
  const Scalar element = Resolver(*x.graph).resolve(x(Index(x.rank())));
  return element->op == Op::literal ? std::optional(element) : std::nullopt;
}

}  // namespace strop::ops
