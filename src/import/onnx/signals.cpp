#include <numbers>

#include "import/control/branch.h"
#include "import/onnx/call.h"

// Fourier transforms, windows and mel filters.

namespace strop::onnx {
namespace {

using namespace ops;

/// The last axis holds the real part, and perhaps the imaginary one.
Complex parts_of(const Call& c, Value x, const std::function<Value(Value)>& arranged) {
  const int64_t parts = c.constant(x.size(-1));
  require(parts == 1 || parts == 2, "the last size must be 1 or 2");
  return {arranged(select(x, -1, 0)), parts == 2 ? std::optional(arranged(select(x, -1, 1))) : std::nullopt};
}

/// Along the last axis.
Value spectrum_in_pairs(const Call& c, const Complex& signal, const Sym& count, int sign) {
  const Complex terms = fourier_transform(signal, count, sign, control::run_time_of(c.flow));
  return to_pairs(signal.imaginary ? terms : with_real_terms(terms, signal.real.shape(), {-1}));
}

Value transformed(const Call& c) {
  const Value x = c.input(0);
  const int64_t named = c.has_input(2) ? c.number(cast(c.input(2), DType::int64)).integer
                                       : c.integer("axis", c.opset >= 20 ? -2 : 1);
  const int axis = resolve_axis("dft", named, x.rank());
  const bool inverse = c.flag("inverse");
  const bool from_half = inverse && c.flag("onesided");
  const Sym n =
      c.has_input(1) ? c.flow.read_size(c.input(1)) : (from_half ? 2 * (x.size(axis) - 1) : x.size(axis));
  const Complex signal =
      parts_of(c, x, [&](Value part) { return with_last_size(move_axis(part, axis, -1), n); });
  const Sym count = c.flag("onesided") ? n / 2 + 1 : n;
  const Value terms = from_half ? unsqueeze(signal_of(signal, n, control::run_time_of(c.flow)), {-1})
                                : spectrum_in_pairs(c, signal, count, inverse ? 1 : -1);
  const Value result = move_axis(terms, -2, axis);
  return inverse ? result / cast(whole(x, n), x.dtype()) : result;
}

Value short_time_transformed(const Call& c) {
  const Value x = c.input(0).rank() == 2 ? unsqueeze(c.input(0), {2}) : c.input(0, 3);
  const Sym step = c.flow.read_size(c.input(1));
  const Sym n = c.has_input(3) ? c.flow.read_size(c.input(3))
                               : (c.has_input(2) ? c.input(2, 1) : select(x, 0, 0)).size(0);
  const Complex frames = parts_of(c, x, [&](Value part) {
    return c.has_input(2) ? windows(part, 1, n, step) * c.input(2, 1) : windows(part, 1, n, step);
  });
  return spectrum_in_pairs(c, frames, c.flag("onesided", true) ? n / 2 + 1 : n, -1);
}

/// a0 - a1 cos θ + a2 cos 2θ.
Value cosine_window(const Call& c, double a0, double a1, double a2) {
  const Sym size = c.flow.read_size(c.input(0));
  const Value period = cast(whole(c.input(0), c.flag("periodic", true) ? size : size - 1), DType::float32);
  const Value angles = cast(counting(period, size), DType::float32) * (2 * std::numbers::pi / period);
  const Value window = pointwise(Op::cos, {angles}) * -a1 + a0 + pointwise(Op::cos, {angles * 2}) * a2;
  return cast(window, c.dtype("output_datatype", DType::float32));
}

/// Triangles whose corners are evenly spaced in mels. The inputs are the number of bands, the length of the
/// transform, the sample rate, and the lowest and highest frequencies.
Value mel_weights(const Call& c) {
  const Shape sizes = c.flow.read_sizes({c.input(0), c.input(1)});
  const auto real = [&](size_t position) { return cast(c.single(position), DType::float64); };
  const auto mel = [&](size_t position) { return log1p(real(position) / 700); };
  const Value steps = cast(counting(c.input(0), sizes[0] + 2), DType::float64);
  const Value hertz = expm1(steps * ((mel(4) - mel(3)) / (real(0) + 2)) + mel(3)) * 700;
  const Value corners = round((real(1) + 1) * hertz / real(2), Rounding::down);
  const auto corner = [&](int n) { return slice(corners, 0, n, sizes[0] + n, 1); };
  const Value bins = unsqueeze(cast(counting(steps, sizes[1] / 2 + 1), DType::float64), {1});
  const auto slope = [&](Value foot) { return (bins - foot) / (corner(1) - foot); };
  const Value side = where(less(bins, corner(1)), where(less(corner(0), bins), slope(corner(0)), 0),
                           where(less(bins, corner(2)), slope(corner(2)), 0));
  return cast(where(equal(bins, corner(1)), number_like(side, 1), side),
              c.dtype("output_datatype", DType::float32));
}

}  // namespace

void add_signals(Table& t) {
  t["DFT"] = in_float32(transformed);
  t["STFT"] = in_float32(short_time_transformed);
  t["HannWindow"] = [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); };
  t["BlackmanWindow"] = [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); };
  t["HammingWindow"] = [](const Call& c) {
    return c.opset >= 29 ? cosine_window(c, c.real("alpha", 0.54), c.real("beta", 0.46), 0)
                         : cosine_window(c, 25.0 / 46, 21.0 / 46, 0);
  };
  t["MelWeightMatrix"] = mel_weights;
}

}  // namespace strop::onnx
