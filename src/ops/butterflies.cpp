#include "ops/butterflies.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>

#include "ops/shape.h"

// Stockham's algorithm. Between stages the data lies as [outer..., part, done, rest, inner...], where `done`
// counts the frequencies of the transforms so far. A stage takes a radix off `rest`, and puts it before
// `done`.

namespace strop::ops {
namespace {

/// Its values fill half of AVX-512's registers.
constexpr int64_t largest_radix = 8;
constexpr int64_t fewest_inner_elements = 16;

/// A guess at x's strides once it is stored: a map will follow the largest tensor that it reads.
std::vector<int64_t> likely_strides(Value x, int depth = 0) {
  constexpr int most_depth = 32;
  const Node& node = x.node();
  const std::vector<Var> axes = axes_of(node);
  const std::vector<Scalar> loads = node.is_map() ? loads_in(node.body) : std::vector<Scalar>();
  std::vector<int64_t> strides(axes.size());
  if (loads.empty() || node.is_row_major || depth == most_depth) {
    const std::vector<int> order = node.kind == NodeKind::input ? node.order : first_integers(x.rank());
    int64_t stride = 1;
    for (const int axis : std::views::reverse(order)) {
      strides[axis] = stride;
      stride *= hint_of(x.size(axis));
    }
    return strides;
  }
  const Scalar access = std::ranges::max(
      loads, {}, [&](const Scalar& each) { return hint_of(product(x.graph->nodes[each->tensor].shape)); });
  const std::vector<int64_t> own = likely_strides({x.graph, access->tensor}, depth + 1);
  const Sym offset = std::inner_product(own.begin(), own.end(), access->indices.begin(), Sym(0));
  for (const Var& axis : axes)
    strides[axis.id] = std::abs(hint_of(substitute(offset, {{axis, 1}}) - substitute(offset, {{axis, 0}})));
  return strides;
}

/// Nothing if n has a larger prime factor.
std::optional<std::vector<int64_t>> radices_of(int64_t n) {
  std::vector<int64_t> radices;
  while (n > 1) {
    int64_t radix = n == 2 * largest_radix ? largest_radix / 2 : largest_radix;
    while (n % radix != 0) --radix;
    if (radix == 1) return std::nullopt;
    radices.push_back(radix);
    n /= radix;
  }
  return radices;
}

struct Term {
  Scalar real;
  Scalar imaginary;

  Term operator+(const Term& other) const { return {real + other.real, imaginary + other.imaginary}; }
  Term operator-(const Term& other) const { return {real - other.real, imaginary - other.imaginary}; }
  Term operator*(const Term& other) const {
    return {apply(Op::fma, {real, other.real, apply(Op::neg, {imaginary * other.imaginary})}),
            apply(Op::fma, {real, other.imaginary, imaginary * other.real})};
  }
};

/// x × exp(2πi k / n).
Term rotated(const Term& x, int64_t k, int64_t n) {
  k = (k % n + n) % n;
  if (k == 0) return x;
  if (4 * k % n == 0) return rotated({apply(Op::neg, {x.imaginary}), x.real}, k - n / 4, n);
  const double angle = 2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
  return x * Term{literal(x.real->dtype, std::cos(angle)), literal(x.real->dtype, std::sin(angle))};
}

/// A short transform as expressions, which share what they can.
std::vector<Term> butterfly(const std::vector<Term>& x, int sign) {
  const int64_t n = length(x);
  std::vector<Term> result(n, x[0]);
  if (n % 2 != 0) {
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 1; j < n; ++j) result[k] = result[k] + rotated(x[j], sign * j * k, n);
    }
    return result;
  }
  std::array<std::vector<Term>, 2> halves;
  for (int64_t j = 0; j < n; ++j) halves.at(j % 2).push_back(x[j]);
  const std::vector<Term> even = butterfly(halves[0], sign);
  const std::vector<Term> odd = butterfly(halves[1], sign);
  for (int64_t k = 0; k < n / 2; ++k) {
    result[k] = even[k] + rotated(odd[k], sign * k, n);
    result[k + n / 2] = even[k] - rotated(odd[k], sign * k, n);
  }
  return result;
}

/// One stage along `axis`, which holds `done` transforms. It is one map, in which an axis chooses among a
/// butterfly's results, so that its kernel computes those together.
Complex stage(const Complex& x, int axis, int64_t done, int64_t radix, int sign) {
  Graph& graph = *x.real.graph;
  const int64_t rest = x.real.size(axis).constant() / done / radix;
  const Value imaginary = x.imaginary_or_zeros();
  const Value powers = map(graph, {done, radix}, [](const Index& i) { return index_value(i[0] * i[1]); });
  const Complex twiddles = root_of_unity(powers, done * radix, sign, x.real.dtype());
  const Value sines = twiddles.imaginary_or_zeros();

  Shape shape = x.real.shape();
  shape[axis] = rest;
  shape.insert(shape.begin() + axis, {2 * radix, done});
  const Value results = map(graph, shape, [&](const Index& i) {
    const Sym& choice = i[axis];
    const Sym& frequency = i[axis + 1];
    std::vector<Term> terms;
    for (int64_t j = 0; j < radix; ++j) {
      Index at = i;
      at.erase(at.begin() + axis, at.begin() + axis + 2);
      at[axis] = at[axis] + (frequency * radix + j) * rest;
      const Term term{x.real(at), imaginary(at)};
      terms.push_back(
          j == 0 || done == 1 ? term : term * Term{twiddles.real({frequency, j}), sines({frequency, j})});
    }
    terms = butterfly(terms, sign);
    Scalar chosen = terms[0].real;
    for (int64_t k = 1; k < 2 * radix; ++k)
      chosen = when({choice - k}, k < radix ? terms[k].real : terms[k - radix].imaginary, chosen);
    return chosen;
  });
  graph.nodes[results.id].is_row_major = true;

  shape = x.real.shape();
  shape.insert(shape.begin() + axis, 2);
  const Value parts = reshape(results, shape);
  return {select(parts, axis, 0), select(parts, axis, 1)};
}

}  // namespace

std::optional<Complex> transform_by_butterflies(const Complex& x, int sign) {
  const Sym& n = x.real.size(-1);
  const std::optional<std::vector<int64_t>> radices =
      n.is_constant() ? radices_of(n.constant()) : std::nullopt;
  if (!radices || radices->empty()) return std::nullopt;

  const std::vector<int64_t> strides = likely_strides(x.real);
  std::vector<int64_t> order = all_axes(x.real);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
  const auto place_of = [&](int64_t axis) { return std::ranges::find(order, axis) - order.begin(); };
  const auto axis = static_cast<int>(place_of(x.real.rank() - 1));
  Complex data = each_part(x, [&](Value part) { return permute(part, order); });
  const Shape& shape = data.real.shape();
  if (hint_of(product({shape.begin() + axis + 1, shape.end()})) < fewest_inner_elements) return std::nullopt;

  for (int64_t done = 1; const int64_t radix : *radices) {
    data = stage(data, axis, done, radix, sign);
    done *= radix;
  }
  std::vector<int64_t> back = all_axes(x.real);
  std::ranges::transform(back, back.begin(), place_of);
  return each_part(data, [&](Value part) { return permute(part, back); });
}

}  // namespace strop::ops
