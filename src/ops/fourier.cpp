#include "ops/fourier.h"

#include <cmath>
#include <numbers>

#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// Up to here a transform is a matmul, whose matrix of a few megabytes is prepared once.
constexpr int64_t longest_matrix = 1024;

/// Powers of a root of unity.
struct Twiddles {
  Value real;
  Value imaginary;
};

/// exp(sign × 2πi jk/n) at [j, k], as views of one period.
Twiddles twiddles(Value like, const Shape& shape, const Sym& n, int sign) {
  const Value angles = cast(counting(like, n), DType::float64) * (sign * 2 * std::numbers::pi) /
                       cast(whole(like, n), DType::float64);
  const auto table = [&](Op op) {
    const Value period = cast(pointwise(op, {angles}), like.dtype());
    return map(*like.graph, shape, [&](const Index& i) { return period({i[0] * i[1] % max(n, 1)}); });
  };
  return {table(Op::cos), table(Op::sin)};
}

Complex times(const Complex& x, const Twiddles& w, const std::function<Value(Value, Value)>& multiply) {
  if (!x.imaginary) return {multiply(x.real, w.real), multiply(x.real, w.imaginary)};
  return {multiply(x.real, w.real) - multiply(*x.imaginary, w.imaginary),
          multiply(x.real, w.imaginary) + multiply(*x.imaginary, w.real)};
}

Complex each_part(const Complex& x, const std::function<Value(Value)>& change) {
  return {change(x.real), x.imaginary ? std::optional(change(*x.imaginary)) : std::nullopt};
}

/// A matmul as a plain reduction. A contraction would pack its matrix, which is too large to write out.
Value unpacked_matmul(Value x, Value w) {
  Shape shape = x.shape();
  shape.back() = w.size(1);
  return reduce(*x.graph, Op::add, shape, {w.size(0)}, [&](Index i, const Index& r) {
    const Scalar factor = w({r[0], i.back()});
    i.back() = r[0];
    return apply(Op::fma, {x(i), factor, literal(x.dtype(), 0.0)});
  });
}

/// The largest factor of n up to its square root and to `longest_matrix`; 1 if there is none.
int64_t factor_of(int64_t n) {
  auto factor = std::min(static_cast<int64_t>(std::sqrt(n)), longest_matrix);
  while (n % factor != 0) --factor;
  return factor;
}

}  // namespace

Complex fourier_transform(const Complex& x, const Sym& count, int sign) {
  const Sym n = x.real.size(-1);
  const bool is_short = never_negative(longest_matrix - n);
  const int64_t rows = is_short || !n.is_constant() ? 1 : factor_of(n.constant());
  if (rows == 1) return times(x, twiddles(x.real, {n, count}, n, sign), is_short ? matmul : unpacked_matmul);

  // With j = columns × a + b and k = c + rows × d, it is a transform from a to c, and then one from b to d.
  const Sym columns = n / rows;
  Shape grid = x.real.shape();
  grid.back() = rows;
  grid.push_back(columns);
  const auto swapped = [](Value part) { return transpose(part, -2, -1); };
  const Complex first =
      fourier_transform(each_part(x, [&](Value part) { return swapped(reshape(part, grid)); }), rows, sign);
  const Complex twiddled =
      times(first, twiddles(x.real, {columns, rows}, n, sign), [](Value a, Value b) { return a * b; });
  return each_part(fourier_transform(each_part(twiddled, swapped), columns, sign), [&](Value part) {
    return slice(reshape(swapped(part), x.real.shape()), -1, 0, count, 1);
  });
}

}  // namespace strop::ops
