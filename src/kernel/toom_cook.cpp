#include "kernel/toom_cook.h"

#include <array>
#include <cmath>

#include "base/error.h"

namespace strop {
namespace {

/// Where the polynomials are evaluated, for each side of a tile; the last product is at infinity. Opposite
/// points share most of their additions. These magnify a product's rounding 1.7, 4.1 and 4.8 times, where 0,
/// ±1 and ±2 would 6 and 10.8 times.
using Points = std::array<double, largest_winograd_tile + 1>;
constexpr std::array<Points, largest_winograd_tile - 1> points_by_tile{
    {{0, 1, -1}, {0, 0.75, -0.75, 2}, {0, 0.625, -0.625, 1.5, -1.5}}};

struct Weighted {
  double weight;
  Scalar value;
};

/// The sum, as weight × value with the first term's weight taken out if it is ±1, so that sums which differ
/// only in sign are one expression.
Weighted add_up(std::vector<Weighted> terms) {
  std::erase_if(terms, [](const Weighted& term) { return term.weight == 0; });
  if (terms.size() <= 1) return terms.empty() ? Weighted{0, {}} : terms[0];
  std::ranges::stable_partition(terms, [](const Weighted& term) { return std::abs(term.weight) == 1; });
  Weighted sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    const double ratio = terms[i].weight / sum.weight;
    if (std::abs(ratio) == 1) {
      sum.value = ratio > 0 ? sum.value + terms[i].value : sum.value - terms[i].value;
    } else {  // never for integers, whose tile has no such weights
      sum.value = apply(Op::fma, {terms[i].value, literal(DType::float32, ratio), sum.value});
    }
  }
  return sum;
}

/// weights · values. For opposite points, rows of the wide matrices share their even and odd parts, and
/// columns of the output matrix share a sum and a difference. Grouping the terms so makes those equal
/// subexpressions.
Scalar dot(const std::vector<double>& weights, const std::vector<Scalar>& values, bool by_pairs) {
  std::vector<std::vector<Weighted>> groups(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const bool paired = i > 0 && i % 2 == 0 && std::abs(weights[i]) == std::abs(weights[i - 1]);
    const size_t pair = paired ? i - 1 : i;
    groups[by_pairs ? pair : i % 2].push_back({weights[i], values[i]});
  }
  std::vector<Weighted> parts;
  parts.reserve(groups.size());
  for (const std::vector<Weighted>& terms : groups) parts.push_back(add_up(terms));
  const Weighted sum = add_up(parts);
  return sum.value * literal(sum.value->dtype, sum.weight);
}

/// The coefficients, lowest first, of the product of (x - point) over all points but `skipped`.
std::vector<double> vanishing_polynomial(const Points& points, int count, int skipped) {
  std::vector<double> coefficients(count + 1);
  coefficients[0] = 1;
  for (int p = 0; p < count; ++p) {
    if (p == skipped) continue;
    for (int power = count; power >= 0; --power) {
      coefficients[power] = (power > 0 ? coefficients[power - 1] : 0) - points.at(p) * coefficients[power];
    }
  }
  return coefficients;
}

}  // namespace

ToomCook toom_cook(int tile) {
  require(tile >= 2 && tile <= largest_winograd_tile, "there is no Winograd tile of side {}", tile);
  const int finite = tile + 1;
  const Points& points = points_by_tile.at(tile - 2);
  ToomCook result{{}, {}, Matrix(tile, std::vector<double>(finite + 1))};
  for (int p = 0; p < finite; ++p) {
    const double x = points.at(p);
    double scale = 1;
    for (int other = 0; other < finite; ++other) scale *= other == p ? 1 : x - points.at(other);
    result.input.push_back(vanishing_polynomial(points, finite, p));
    result.filter.push_back({1 / scale, x / scale, x * x / scale});
    for (int row = 0; row < tile; ++row) result.output[row][p] = std::pow(x, row);
  }
  result.input.push_back(vanishing_polynomial(points, finite, -1));
  result.filter.push_back({0, 0, 1});
  result.output.back().back() = 1;

  // A sign moved from the input's row to the filter's is free, and saves a negation on each call.
  const Scalar unit = accumulator(DType::float32);
  for (int p = 0; p <= finite; ++p) {
    const Scalar sample = dot(result.input[p], std::vector(finite + 1, unit), false);
    const double scale = sample->op == Op::mul ? sample->operands[1]->value.real : 1;
    for (double& weight : result.input[p]) weight /= scale;
    for (double& weight : result.filter[p]) weight *= scale;
  }
  return result;
}

ToomCook whole_toom_cook() {
  ToomCook result = toom_cook(2);
  for (std::vector<double>& row : result.filter) {
    for (double& weight : row) weight *= 2;
  }
  return result;
}

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.at(0).size());
  for (const std::vector<double>& row : matrix) {
    for (size_t column = 0; column < row.size(); ++column) result[column].push_back(row[column]);
  }
  return result;
}

std::vector<Scalar> transform_square(const Matrix& matrix, const std::vector<Scalar>& square,
                                     std::vector<Scalar>& halfway) {
  const size_t rows = matrix.size();
  const size_t side = matrix[0].size();
  const bool by_pairs = rows < side;
  std::vector<std::vector<Scalar>> left(rows);
  for (size_t column = 0; column < side; ++column) {
    std::vector<Scalar> values;
    for (size_t row = 0; row < side; ++row) values.push_back(square[row * side + column]);
    for (size_t row = 0; row < rows; ++row)
      halfway.push_back(left[row].emplace_back(dot(matrix[row], values, by_pairs)));
  }
  std::vector<Scalar> result;
  for (const std::vector<Scalar>& values : left) {
    for (const std::vector<double>& weights : matrix) result.push_back(dot(weights, values, by_pairs));
  }
  return result;
}

}  // namespace strop
