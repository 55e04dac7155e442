#include <cmath>

#include "import/onnx/call.h"

// Resize and its kin. Where a model gives sizes, the nearest pixel is found exactly, in integers. Other
// positions are computed in float32 and in ONNX Runtime's order, or a rounding would pick another pixel.

namespace strop::onnx {
namespace {

using namespace ops;

/// A position in float32 that is this near to a half counts as one, as in ONNX Runtime.
constexpr double tie_tolerance = 1e-6;

Value as_real(Value like, const Sym& size) { return cast(whole(like, size), DType::float32); }

std::optional<double> folded_real(Value x) {
  const std::optional<Scalar> folded = folded_scalar(x);
  return folded ? std::optional((*folded)->value.real) : std::nullopt;
}

/// Of two int64 values.
struct Fraction {
  Value numerator;
  Value denominator;
};

struct Stretch {
  int axis;
  Sym size;
  Value scale;
  Value start;  ///< of the region that is cropped, as a share of the axis
  Value end;
  std::optional<Fraction> exact_scale{};  ///< if it follows from sizes
};

/// A whole scale, or one over a power of two, keeps a symbolic size an expression.
Sym scaled_size(const Call& c, const Sym& size, Value scale) {
  if (const double folded = folded_real(scale).value_or(0); folded >= 0x1p-20 && folded <= 0x1p20) {
    if (folded == std::trunc(folded)) return size * static_cast<int64_t>(folded);
    if (std::exp2(std::round(std::log2(folded))) == folded) return size / static_cast<int64_t>(1 / folded);
  }
  return c.flow.read_size(as_real(scale, size) * scale);
}

Fraction ratio_of(const Call& c, const Stretch& stretch) {
  return {whole(c.input(0), stretch.size), whole(c.input(0), c.input(0).size(stretch.axis))};
}

void keep_aspect_ratio(const Call& c, std::vector<Stretch>& stretches) {
  const std::string policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return;
  Value common = stretches[0].scale;
  Fraction exact = ratio_of(c, stretches[0]);
  for (const Stretch& each : stretches) {
    common = policy == "not_larger" ? minimum(common, each.scale) : maximum(common, each.scale);
    const Fraction own = ratio_of(c, each);
    const Value excess = own.numerator * exact.denominator - exact.numerator * own.denominator;
    const Value is_chosen = less(policy == "not_larger" ? excess : -excess, 0);
    exact = {where(is_chosen, own.numerator, exact.numerator),
             where(is_chosen, own.denominator, exact.denominator)};
  }
  for (Stretch& each : stretches) {
    each.scale = common;
    each.exact_scale = exact;
    each.size = c.flow.read_size(as_real(common, c.input(0).size(each.axis)) * common + 0.5);
  }
}

std::vector<Stretch> stretches_of(const Call& c, bool is_old) {
  const Value x = c.input(0);
  const auto reals = [&](const char* name, size_t position) {
    std::vector<Value> list = c.elements(name, position).value_or(std::vector<Value>());
    for (Value& element : list) element = cast(element, DType::float32);
    return list;
  };
  const std::vector<Value> scales = reals("scales", is_old ? 1 : 2);
  const bool crops = c.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  const std::vector<Value> region = crops ? reals("", 1) : std::vector<Value>();
  const Shape sizes = scales.empty() ? c.sizes(3) : Shape();
  const Integers axes = c.integers("axes").value_or(all_axes(x));
  require(scales.size() + sizes.size() == axes.size(), "it needs a scale or a size for each of {} axes",
          axes.size());
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = resolve_axis("resize", axes[i], x.rank());
    const Sym size = scales.empty() ? sizes[i] : scaled_size(c, x.size(axis), scales[i]);
    const Value ratio = size == x.size(axis) ? as_real(x, 1) : as_real(x, size) / as_real(x, x.size(axis));
    stretches.push_back({axis, size, scales.empty() ? ratio : scales[i],
                         region.empty() ? as_real(x, 0) : region.at(i),
                         region.empty() ? as_real(x, 1) : region.at(axes.size() + i)});
    if (scales.empty()) stretches.back().exact_scale = ratio_of(c, stretches.back());
  }
  if (scales.empty()) keep_aspect_ratio(c, stretches);
  return stretches;
}

Value source_positions(const std::string& mode, const Sym& source_size, const Stretch& stretch) {
  const Value scale = stretch.scale;
  const Value places = cast(counting(scale, stretch.size), DType::float32);
  const Value size = as_real(scale, stretch.size);
  const Value source = as_real(scale, source_size);
  const Value has_several = less(number_like(size, 1), size);
  if (mode == "asymmetric") return places / scale;
  if (mode == "tf_half_pixel_for_nn") return (places + 0.5) / scale;
  if (mode == "align_corners") return where(has_several, places * (source - 1) / (size - 1), 0);
  if (mode == "tf_crop_and_resize") {
    return where(
        has_several,
        stretch.start * (source - 1) + places * (stretch.end - stretch.start) * (source - 1) / (size - 1),
        (places + (stretch.start + stretch.end) * 0.5) * (source - 1));
  }
  // From the middle, since the standard's formula rounds twice and so misses exact halves.
  if (mode == "half_pixel_symmetric") return (places + 0.5 - size * 0.5) / scale + (source - 1) * 0.5;
  const Value centred = (places + 0.5) / scale - 0.5;
  return mode == "pytorch_half_pixel" ? where(has_several, centred, 0) : centred;
}

/// The same positions without rounding, if they follow from sizes alone.
std::optional<Fraction> exact_positions(const std::string& mode, const Sym& source_size,
                                        const Stretch& stretch) {
  const auto number = [&](const Sym& e) { return whole(stretch.scale, e); };
  const Value places = counting(stretch.scale, stretch.size);
  if (mode == "align_corners") return Fraction{places * number(source_size - 1), number(stretch.size - 1)};
  if (!stretch.exact_scale || mode == "tf_crop_and_resize") return std::nullopt;
  const auto [to, from] = *stretch.exact_scale;
  if (mode == "asymmetric") return Fraction{places * from, to};
  Value twice = (places * 2 + 1) * from;
  if (mode != "tf_half_pixel_for_nn") twice = twice - to;
  if (mode == "half_pixel_symmetric") twice = twice + number(source_size) * to - number(stretch.size) * from;
  if (mode == "pytorch_half_pixel") twice = twice * number(min(stretch.size - 1, 1));
  return Fraction{twice, to * 2};
}

std::string nearest_mode(const Call& c) {
  return c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

/// Each mode rounds down, after adding nothing, a half, or just less than a half or a whole.
Value nearest_places(const Call& c, const Fraction& positions, const Sym& source_size) {
  const std::string mode = nearest_mode(c);
  const Value unit = maximum(positions.denominator, whole(positions.denominator, 1));
  Value numerator = relu(positions.numerator);
  if (mode == "ceil") numerator = numerator + unit - 1;
  if (mode == "round_prefer_ceil") numerator = numerator + unit / 2;
  if (mode == "round_prefer_floor") numerator = numerator + (unit - 1) / 2;
  return minimum(numerator / unit, whole(unit, source_size - 1));
}

Value nearest_places(const Call& c, Value positions, Value scale, bool is_old) {
  const auto down = [](Value x) { return cast(round(x, Rounding::down), DType::int64); };
  const auto up = [](Value x) { return cast(round(x, Rounding::up), DType::int64); };
  if (is_old) return where(less(scale, 1), up(positions), down(positions));
  const std::string mode = nearest_mode(c);
  if (mode == "floor" || mode == "ceil") return mode == "floor" ? down(positions) : up(positions);
  const double threshold = mode == "round_prefer_ceil" ? 0.5 - tie_tolerance : 0.5 + tie_tolerance;
  return where(less(positions - round(positions, Rounding::down), threshold), down(positions), up(positions));
}

/// How often each element is repeated, if that is all that the nearest mode does.
std::optional<int64_t> repeats_of(const Call& c, const std::string& mode, const Sym& size,
                                  const Stretch& stretch, bool is_old) {
  const double scale = folded_real(stretch.scale).value_or(0);
  if (scale < 1 || scale > 0x1p20 || scale != std::trunc(scale) ||
      stretch.size != size * static_cast<int64_t>(scale))
    return std::nullopt;
  const std::string rounding = is_old ? "floor" : c.text("nearest_mode", "round_prefer_floor");
  const bool repeats = mode == "asymmetric" ? rounding == "floor"
                                            : mode.ends_with("half_pixel") && rounding.starts_with("round");
  return repeats ? std::optional(static_cast<int64_t>(scale)) : std::nullopt;
}

/// Upsample, and Resize in opset 10, have only the asymmetric mode.
Value resized(const Call& c) {
  const bool is_old = c.operation.type == "Upsample" || c.opset < 11;
  const std::string filter = c.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string mode =
      is_old ? "asymmetric"
             : c.choice("coordinate_transformation_mode",
                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const DType dtype = c.input(0).dtype();
  Value x = filter == "nearest" || is_float(dtype) ? c.input(0) : cast(c.input(0), DType::float32);
  Value is_outside = full(c.graph, {}, literal(DType::boolean, 0.0));
  const std::vector<Stretch> stretches = stretches_of(c, is_old);
  Shape sizes = x.shape();
  for (const Stretch& stretch : stretches) sizes[stretch.axis] = stretch.size;
  for (const int axis : resizing_order(x.shape(), sizes, 0)) {
    const auto found = std::ranges::find(stretches, axis, &Stretch::axis);
    if (found == stretches.end()) continue;
    const Stretch& stretch = *found;
    if (folded_real(stretch.scale) == 1 && folded_real(stretch.start) == 0 && folded_real(stretch.end) == 1)
      continue;
    const Sym size = x.size(stretch.axis);
    if (const auto factor = filter == "nearest" ? repeats_of(c, mode, size, stretch, is_old) : std::nullopt) {
      x = repeat_each(x, stretch.axis, *factor);
      continue;
    }
    const Value positions = source_positions(mode, size, stretch);
    const Value inside = clamp(positions, as_real(x, 0), as_real(x, size - 1));
    if (mode == "tf_crop_and_resize")
      is_outside =
          is_outside | per_channel(logical_not(equal(inside, positions)), x.rank() - stretch.axis + 1);
    if (filter == "nearest") {
      const std::optional<Fraction> exact = exact_positions(mode, size, stretch);
      x = take(x, stretch.axis,
               {exact ? nearest_places(c, *exact, size) : nearest_places(c, inside, stretch.scale, is_old)},
               Negative::is_error);
      continue;
    }
    Interpolation how{filter == "cubic" ? Filter::cubic : Filter::linear, c.real("cubic_coeff_a", -0.75),
                      c.flag("exclude_outside")};
    if (c.flag("antialias")) {
      const Value widening = cast(maximum(1 / stretch.scale, as_real(x, 1)), x.dtype());
      how.stretch = widening;
      how.reach = c.flow.read_size(round(widening, Rounding::up));
    }
    x = interpolate(x, stretch.axis, cast(filter == "cubic" || how.stretch ? positions : inside, x.dtype()),
                    how);
  }
  x = where(is_outside, number_like(x, c.real("extrapolation_value", 0)), x);
  return cast(x.dtype() == dtype ? x : round(x, Rounding::to_even), dtype);
}

Value sampled(const Call& c) {
  const std::string mode = c.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const Outside beyond = padding == "border" ? Outside::border : Outside::reflection;
  const Value x = is_float(c.input(0).dtype()) ? c.input(0) : cast(c.input(0), DType::float64);
  return cast(grid_sample(x, cast(c.input(1), x.dtype()),
                          {mode == "nearest", padding == "zeros" ? Outside::zeros : beyond,
                           c.flag("align_corners"), mode.ends_with("cubic")}),
              c.input(0).dtype());
}

Value affine_grid(const Call& c) {
  const Value theta = c.input(0, 3);
  const Shape sizes = c.sizes(1);
  const int spatial = length(sizes) - 2;
  require(spatial == 2 || spatial == 3, "its size must have 4 or 5 elements");
  Shape lifted(spatial + 2, 1);
  lifted.front() = theta.size(0);
  lifted.back() = spatial;
  const auto column = [&](int n) { return reshape(select(theta, 2, n), lifted); };
  Value grid = column(spatial);
  for (int n = 0; n < spatial; ++n) {
    const Sym& size = sizes.end()[-1 - n];
    const Value places = cast(counting(theta, size), theta.dtype());
    const auto real = [&](const Sym& e) { return cast(whole(theta, e), theta.dtype()); };
    const Value coordinates =
        c.flag("align_corners") ? places * 2 / real(max(size - 1, 1)) - 1 : (places * 2 + 1) / real(size) - 1;
    grid = grid + per_channel(coordinates, n + 3) * column(n);
  }
  return grid;
}

}  // namespace

void add_resizing(Table& t) {
  t["Resize"] = t["Upsample"] = in_float32(resized);
  t["GridSample"] = in_float32(sampled);
  t["AffineGrid"] = in_float32(affine_grid);
}

}  // namespace strop::onnx
