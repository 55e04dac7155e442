#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace strop {

/// Rounds towards minus infinity; `b` is positive.
inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
inline int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// A container's size as the `int` that ranks, axes and identifiers use.
template <class Items>
int length(const Items& items) {
  return static_cast<int>(items.size());
}

/// 0, 1, ..., count - 1.
inline std::vector<int> first_integers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

template <class Items, class Item>
bool contains(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

/// The value below which a `share` of the values lie, interpolated. `values` must not be empty.
inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values.at(below), values.at(std::min(below + 1, values.size() - 1)),
                   place - std::floor(place));
}

inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

/// Whether `order` holds each of 0 ... rank - 1 once.
inline bool is_axis_order(const std::vector<int>& order, int rank) {
  return std::ranges::is_permutation(order, first_integers(rank));
}

}  // namespace strop
