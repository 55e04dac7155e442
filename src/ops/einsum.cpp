#include "ops/einsum.h"

#include <map>

#include "ops/pointwise.h"

namespace strop::ops {
namespace {

/// A letter stands for itself. The axes of an ellipsis are -1, -2, ... from the last.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;
};

constexpr std::string_view ellipsis = "...";

int letters_in(std::string_view term) {
  return length(term) - (term.find(ellipsis) == std::string_view::npos ? 0 : 3);
}

Labels labels_of(std::string_view term, int unnamed_axes) {
  Labels labels;
  for (bool seen_ellipsis = false; !term.empty();) {
    if (term.starts_with(ellipsis) && !std::exchange(seen_ellipsis, true)) {
      for (int label = -unnamed_axes; label < 0; ++label) labels.push_back(label);
      term.remove_prefix(ellipsis.size());
      continue;
    }
    require(std::isalpha(static_cast<unsigned char>(term[0])) != 0, "einsum: '{}' is no label", term[0]);
    labels.push_back(term[0]);
    term.remove_prefix(1);
  }
  return labels;
}

/// The product of one or two factors, summed over the labels that are not kept.
Factor summed(const std::vector<Factor>& factors, const Labels& kept, const std::map<int, Sym>& sizes) {
  Labels all = kept;
  for (const Factor& factor : factors) {
    for (const int label : factor.labels) {
      if (!contains(all, label)) all.push_back(label);
    }
  }
  Shape shape;
  Shape reduced;
  for (const int label : all) (contains(kept, label) ? shape : reduced).push_back(sizes.at(label));
  const auto term = [&](Index i, const Index& r) {
    i.insert(i.end(), r.begin(), r.end());
    Scalar result;
    for (const auto& [x, labels] : factors) {
      Index own;
      for (const int label : labels) own.push_back(i[std::ranges::find(all, label) - all.begin()]);
      const Scalar element = x(broadcast_index(x.shape(), own));
      result = result ? result * element : element;
    }
    return result;
  };
  Graph& graph = *factors[0].value.graph;
  if (reduced.empty()) return {map(graph, shape, [&](const Index& i) { return term(i, {}); }), kept};
  return {contract(graph, shape, reduced, term), kept};
}

/// Without an arrow: an ellipsis, and then in order the letters that appear once.
Labels implied_result(const std::vector<Factor>& factors) {
  std::map<int, int> uses;
  for (const Factor& factor : factors) {
    for (const int label : factor.labels) ++uses[label];
  }
  Labels result;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) result.push_back(label);
  }
  return result;
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow) + ',';
  require(std::ranges::count(terms, ',') == length(operands), "einsum: '{}' does not have {} operands",
          equation, operands.size());
  std::vector<Factor> factors;
  std::map<int, Sym> sizes;
  size_t start = 0;
  for (const Value x : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const Labels& labels =
        factors.emplace_back(Factor{widen(x), labels_of(term, x.rank() - letters_in(term))}).labels;
    require(length(labels) == x.rank(), "einsum: '{}' does not suit {} axes", term, x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      Sym& size = sizes.try_emplace(labels[axis], 1).first->second;
      size = broadcast_shapes(*x.graph, "einsum", {size}, {x.size(axis)})[0];
    }
  }
  const int unnamed_axes = sizes.empty() ? 0 : std::max(-sizes.begin()->first, 0);
  const Labels result =
      arrow == std::string::npos ? implied_result(factors) : labels_of(text.substr(arrow + 2), unnamed_axes);
  for (const int label : result)
    require(sizes.contains(label) && std::ranges::count(result, label) == 1,
            "einsum: '{}' has a result that its operands do not give", equation);

  while (factors.size() > 2) {
    Labels kept;
    for (const auto& [label, size] : sizes) {
      const auto has = [label = label](const Factor& factor) { return contains(factor.labels, label); };
      const bool is_needed = contains(result, label) || std::any_of(factors.begin() + 2, factors.end(), has);
      if (is_needed && (has(factors[0]) || has(factors[1]))) kept.push_back(label);
    }
    factors[1] = summed({factors[0], factors[1]}, kept, sizes);
    factors.erase(factors.begin());
  }
  return cast(summed(factors, result, sizes).value, operands[0].dtype());
}

}  // namespace strop::ops
