#include "ops/fourier.h"

#include <cmath>

#include "ops/butterflies.h"
#include "ops/indexing.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/rounding.h"
#include "ops/shape.h"

// After Cooley and Tukey, a length is a product of radices. Each stage is a small matmul along one of them,
// and then a product with twiddle factors. A length with a large prime factor becomes a
// convolution of a handier length, after Bluestein.

namespace strop::ops {
namespace {

/// A matmul of 32 complex values takes about as long as another pass over memory.
constexpr int64_t usual_radix = 32;
constexpr int64_t longest_single_stage = 64;
constexpr int64_t largest_radix = 512;
/// The convolution of a dynamic length has this many stages, whose radix grows with it.
constexpr int dynamic_stages = 4;
constexpr int64_t largest_dynamic_radix = 257;

/// Nothing if n has a prime factor that is too large.
std::optional<Shape> radices_of(int64_t n) {
  Shape radices;
  while (n > (radices.empty() ? longest_single_stage : usual_radix)) {
    const double stages = std::ceil(std::log(static_cast<double>(n)) / std::log(usual_radix) - 1e-9);
    const auto even = static_cast<int64_t>(std::ceil(std::pow(n, 1 / stages) - 1e-9));
    int64_t radix = even;
    while (radix <= usual_radix && n % radix != 0) ++radix;
    if (radix > usual_radix) radix = even;
    while (n % radix != 0) --radix;
    if (radix == 1) radix = usual_radix;
    while (radix <= largest_radix && n % radix != 0) ++radix;
    if (radix > largest_radix) return std::nullopt;
    radices.emplace_back(radix);
    n /= radix;
  }
  if (n > 1 || radices.empty()) radices.emplace_back(n);
  return radices;
}

/// Complex tensors as [row, part, digit...], where a digit is an axis for one radix. A real one has one part.
class Stages {
 public:
  Stages(Shape radices, int sign) : radices_(std::move(radices)), sign_(sign) {}

  Value arranged(const Complex& x) const {
    const Value both = x.imaginary ? stack({x.real, *x.imaginary}, 1) : unsqueeze(x.real, {1});
    Shape shape{both.size(0), both.size(1)};
    shape.insert(shape.end(), radices_.begin(), radices_.end());
    return reshape(both, shape);
  }

  /// The first digit of the result is its least significant, and the last has only `last_count` values.
  Value forward(Value x, const Sym& last_count) const {
    for (int digit = 0; digit + 1 < length(radices_); ++digit)
      x = twiddled(transformed(x, digit, radices_[digit], sign_), digit, sign_);
    return transformed(x, length(radices_) - 1, last_count, sign_);
  }

  /// Undoes `forward`, but for a factor of the length.
  Value backward(Value x) const {
    for (int digit = length(radices_) - 1; digit > 0; --digit)
      x = twiddled(transformed(x, digit, radices_[digit], -sign_), digit - 1, -sign_);
    return transformed(x, 0, radices_[0], -sign_);
  }

  /// x times the complex number that `factor` gives for each of its indices.
  static Value times(Value x, const std::function<std::pair<Scalar, Scalar>(const Index&)>& factor) {
    return map(*x.graph, x.shape(), [&](Index i) {
      const auto [real, imaginary] = factor(i);
      const Scalar own = x(i);
      const Sym part = std::exchange(i[1], 1 - i[1]);
      return apply(Op::fma, {x(i), when({-part}, apply(Op::neg, {imaginary}), imaginary), own * real});
    });
  }

 private:
  /// Both parts of the results are the columns of one matmul.
  Value transformed(Value x, int digit, const Sym& count, int sign) const {
    Graph& graph = *x.graph;
    const Sym& radix = radices_[digit];
    const Value powers =
        map(graph, {radix, count}, [&](const Index& i) { return index_value(i[0] * i[1] % radix); });
    const Complex roots = root_of_unity(powers, radix, sign, x.dtype());
    const Value sines = roots.imaginary_or_zeros();
    const Value matrix = stack({concat({roots.real, sines}, 1), concat({-sines, roots.real}, 1)}, 0);
    const int axis = 2 + digit;
    Shape shape = x.shape();
    shape.erase(shape.begin() + axis);
    shape.erase(shape.begin() + 1);
    shape.push_back(2 * count);
    const Value sums = contract(graph, shape, {x.size(1), radix}, [&](Index i, const Index& r) {
      const Scalar factor = matrix({r[0], r[1], i.back()});
      i.pop_back();
      i.insert(i.begin() + 1, r[0]);
      i.insert(i.begin() + axis, r[1]);
      return x(i) * factor;
    });
    shape.back() = 2;
    shape.push_back(count);
    return move_axis(move_axis(reshape(sums, shape), -2, 1), -1, axis);
  }

  Value twiddled(Value x, int digit, int sign) const {
    const Shape later(radices_.begin() + digit + 1, radices_.end());
    const Sym& radix = radices_[digit];
    const Value powers =
        map(*x.graph, {product(later), radix}, [](const Index& i) { return index_value(i[0] * i[1]); });
    const Complex roots = root_of_unity(powers, product(later) * radix, sign, x.dtype());
    const Value sines = roots.imaginary_or_zeros();
    return times(x, [&](const Index& i) {
      const Index entry{flatten({i.end() - length(later), i.end()}, later), i[2 + digit]};
      return std::pair(roots.real(entry), sines(entry));
    });
  }

  Shape radices_;
  int sign_;
};

/// The first `count` elements of each row, from [row, part, digit...].
Complex flattened(Value x, const Sym& count) {
  const Value rows = reshape(x, {x.size(0), 2, product({x.shape().begin() + 2, x.shape().end()})});
  const auto part = [&](int number) {
    return map(*x.graph, {x.size(0), count}, [&](const Index& i) { return rows({i[0], number, i[1]}); });
  };
  return {part(0), part(1)};
}

Complex by_stages(const Complex& x, const Shape& radices, const Sym& count, int sign) {
  const Stages stages(radices, sign);
  const Value spectrum =
      stages.forward(stages.arranged(x), ceil_div(count, product({radices.begin(), radices.end() - 1})));
  if (radices.size() == 2) {  // a transposition in registers is faster than gathers
    const Value as_computed = stored_row_major(transpose(spectrum, 1, 2));
    return flattened(stored_row_major(move_axis(as_computed, 1, -1)), count);
  }
  std::vector<int64_t> order = all_axes(spectrum);
  std::reverse(order.begin() + 2, order.end());
  return flattened(permute(spectrum, order), count);
}

/// Equal radices whose product is at least `least`.
Shape radices_for(Value like, const Sym& least, const ReadSize& read) {
  if (least.is_constant()) {
    const auto size = static_cast<double>(least.constant());
    const double stages = std::ceil(std::log(size) / std::log(usual_radix));
    return Shape(static_cast<size_t>(stages), static_cast<int64_t>(std::pow(size, 1 / stages)) + 1);
  }
  const Value root = sqrt(sqrt(cast(whole(like, max(least, 1)), DType::float64)));
  const Sym radix = read(cast(round(root, Rounding::up), DType::int64) - 1, largest_dynamic_radix) + 1;
  return Shape(dynamic_stages, radix);
}

/// jk = (j² + k² - (k - j)²) / 2, so the transform is a convolution with a chirp, between two products with
/// it.
Complex by_convolution(const Complex& x, const Sym& count, int sign, const ReadSize& read) {
  const Sym n = x.real.size(1);
  const Shape radices = radices_for(x.real, 2 * n - 1, read);
  const Sym size = product(radices);
  const auto chirp_at = [&](Value j) {
    const Value square = remainder(j * j, whole(j, max(2 * n, 1)), Rounding::to_zero);
    return root_of_unity(square, 2 * n, sign, x.real.dtype());
  };
  const Value places = counting(x.real, size);
  const Complex filter = conjugate(chirp_at(unsqueeze(minimum(places, whole(places, size) - places), {0})));
  const Complex chirp = chirp_at(counting(x.real, n));
  const Stages stages(radices, sign);
  const auto spectrum_of = [&](const Complex& signal) {
    return stages.forward(stages.arranged(signal), radices.back());
  };
  const Value response = spectrum_of(filter) / cast(whole(places, size), x.real.dtype());
  const Value spectrum =
      spectrum_of(each_part(x * chirp, [&](Value part) { return with_last_size(part, size); }));
  const Value filtered = Stages::times(spectrum, [&](Index i) {
    i[0] = i[1] = 0;
    const Scalar real = response(i);
    i[1] = 1;
    return std::pair(real, response(i));
  });
  return flattened(stages.backward(filtered), count) *
         each_part(chirp, [&](Value part) { return with_last_size(part, count); });
}

/// The greatest divisor of n whose `power` is at most n, among those that may be a radix.
Value divisor_of(Value n, int power) {
  const Value trial = range(*n.graph, 1, largest_dynamic_radix, 1);
  const Value divides =
      equal(remainder(cast(n, DType::float64), cast(trial, DType::float64), Rounding::to_zero), 0);
  return reduce(Op::max, where(divides & less_equal(ops::power(trial, power), n), trial, 1), {0},
                KeepDims::no);
}

/// Each call looks for three radices, and takes the convolution if there are none.
Complex of_dynamic_length(const Complex& x, const Sym& count, int sign, const RunTime& run_time) {
  const Value n = whole(x.real, x.real.size(1));
  const Value first = divisor_of(n, 3);
  const Value second = divisor_of(n / first, 2);
  const Value third = n / first / second;
  const auto parts = [](const Complex& y) { return std::vector{y.real, y.imaginary_or_zeros()}; };
  const auto directly = [&] {
    Shape radices;
    for (const Value radix : {first, second, third})
      radices.push_back(run_time.read(radix - 1, largest_dynamic_radix) + 1);
    return parts(by_stages(x, radices, count, sign));
  };
  const std::vector<Value> results =
      run_time.branch(cast(third, DType::boolean) & less(third, largest_dynamic_radix), directly,
                      [&] { return parts(by_convolution(x, count, sign, run_time.read)); });
  return {results[0], results[1]};
}

}  // namespace

Value with_last_size(Value x, const Sym& size) {
  Shape after(x.rank());
  after.back() = size - x.size(-1);
  return pad(x, Shape(x.rank()), after, literal(x.dtype(), 0.0));
}

Complex fourier_transform(const Complex& x, const Sym& count, int sign, const RunTime& run_time) {
  const Sym n = x.real.size(-1);
  if (const std::optional<Complex> whole = transform_by_butterflies(x, sign))
    return each_part(*whole, [&](Value part) { return with_last_size(part, count); });
  const Complex rows = each_part(x, [](Value part) { return as_matrix(part, -1); });
  std::optional<Shape> radices = n.is_constant() ? radices_of(n.constant()) : std::nullopt;
  const bool is_half = !x.imaginary && count != n;
  if (never_negative(longest_single_stage * (is_half ? 2 : 1) - n)) radices = Shape{n};
  Shape shape = x.real.shape();
  shape.back() = count;
  const Complex result = radices           ? by_stages(rows, *radices, count, sign)
                         : n.is_constant() ? by_convolution(rows, count, sign, run_time.read)
                                           : of_dynamic_length(rows, count, sign, run_time);
  return each_part(result, [&](Value part) { return reshape(part, shape); });
}

Complex with_real_terms(const Complex& spectrum, const Shape& signal, const std::vector<int64_t>& axes) {
  const Value imaginary = spectrum.imaginary_or_zeros();
  Value is_real = equal(whole(imaginary, 0), 0);
  for (const int64_t named : axes) {
    const int axis = resolve_axis("fft", named, imaginary.rank());
    const Value twice = counting(imaginary, imaginary.size(axis)) * 2;
    const Value own = equal(twice, 0) | equal(twice, whole(twice, signal[axis]));
    is_real = is_real & per_channel(own, imaginary.rank() - axis + 1);
  }
  return {spectrum.real, where(is_real, number_like(imaginary, 0), imaginary)};
}

Value signal_of(const Complex& half, const Sym& n, const RunTime& run_time) {
  // Each term stands also for its mirror image, but for those that are their own, which are real.
  const Value twice = counting(half.real, n / 2 + 1) * 2;
  const Value has_mirror = cast(twice, DType::boolean) & less(twice, whole(twice, n));
  const auto terms = [&](Value part, double alone) {
    const Value own = with_last_size(part, twice.size(0));
    return with_last_size(where(has_mirror, own * 2, alone == 0 ? number_like(own, 0) : own), n);
  };
  return fourier_transform({terms(half.real, 1), terms(half.imaginary_or_zeros(), 0)}, n, 1, run_time).real;
}

}  // namespace strop::ops
