#include "kernel/convolution_3x3.h"

namespace strop {
namespace {

/// A line's tile takes 25 multiplications for 9 results, whatever its taps are.
constexpr int64_t fewest_taps_of_a_line = 5;

/// Pieces join the channels only if no vector then lies in two of them.
constexpr int64_t widest_vector = 16;

/// A builder's own variables, and those of layouts, lie above this.
constexpr int first_id = -1000;
enum class Made : uint8_t { pixel = 0, tap = 2, channel = 4, no_axis };

Var made(Made what, int side, const Sym& extent) {
  return {VarKind::local, first_id - static_cast<int>(what) - side, extent};
}

bool is_fixed(const Var& axis) { return axis.extent.is_constant(); }

/// How many places a step of the tap moves the input by, or 0.
int64_t dilation_of(const Scalar& input, const Var& place, const Var& tap) {
  for (const Scalar& access : loads_in(input)) {
    for (const Sym& index : access->indices) {
      const int64_t step = hint_of(stride_of(index, place).value_or(0));
      if (step != 0) return std::max<int64_t>(hint_of(stride_of(index, tap).value_or(0)) / step, 0);
    }
  }
  return 0;
}

/// Moves the axis that `tap` slides along from the images to the places. The input must depend on the two
/// only through their pixel.
bool find_place(Convolution3x3& conv, int side, const Var& tap) {
  std::vector<Var> nearest_first = conv.images;
  std::ranges::stable_sort(nearest_first, {},
                           [&](const Var& place) { return dilation_of(conv.input, place, tap); });
  for (const Var& place : nearest_first) {
    const int64_t dilation = dilation_of(conv.input, place, tap);
    if (dilation == 0) continue;
    const Var pixel = made(Made::pixel, side, place.extent + (tap.extent - 1) * dilation);
    const Scalar by_pixel = substitute(conv.input, {{place, pixel}, {tap, 0}});
    if (substitute(by_pixel, {{pixel, Sym(place) + Sym(tap) * dilation}}) != conv.input) continue;
    conv.places.at(side) = place;
    conv.dilations.at(side) = dilation;
    conv.taps.at(side) = tap;
    conv.pixels.at(side) = pixel;
    conv.input = by_pixel;
    std::erase(conv.images, place);
    return true;
  }
  return false;
}

/// Makes the taps 3×3, and joins their pieces and the `others` of the depth in one channel.
void cut_into_pieces(Convolution3x3& conv, const std::vector<Var>& others) {
  const std::array whole = conv.taps;
  const int64_t span = conv.is_line ? 9 : 3;
  conv.taps = {made(Made::tap, 0, 3), made(Made::tap, 1, 3)};
  Shape extents{ceil_div(whole[0].extent, span), ceil_div(whole[1].extent, span)};
  for (const Var& axis : others) extents.push_back(axis.extent);
  conv.channel = made(Made::channel, 0, product(extents));
  const std::vector<Sym> at = unflatten(conv.channel, extents);
  Substitution in_filter = pair_up(others, {at.begin() + 2, at.end()});
  Substitution in_input = in_filter;
  std::vector<Sym> is_pixel;
  for (int side = conv.is_line ? 1 : 0; side < 2; ++side) {
    const Sym tap = at[side] * span + conv.taps.at(side) + (conv.is_line ? 3 * Sym(conv.taps[0]) : 0);
    in_filter.emplace_back(whole.at(side), min(tap, whole.at(side).extent - 1));
    conv.is_tap.push_back(whole.at(side).extent - 1 - tap);

    const Var all = conv.pixels.at(side);
    const int64_t dilation = conv.dilations.at(side);
    conv.pixels.at(side).extent = conv.places.at(side).extent + (span - 1) * dilation;
    conv.pixels.at(side).id -= static_cast<int>(Made::no_axis) + 1;
    in_input.emplace_back(all, conv.pixels.at(side) + at[side] * span * dilation);
    is_pixel.push_back(all.extent - 1 - in_input.back().second);
  }
  conv.filter = substitute(conv.filter, in_filter);
  conv.input = when(is_pixel, substitute(conv.input, in_input), literal(conv.input->dtype, 0.0));
}

std::optional<Convolution3x3> as_forward(const Contraction& sum) {
  std::vector<Var> others = sum.depth;
  if (others.size() < 2 || !std::ranges::all_of(others, is_fixed)) return std::nullopt;
  Convolution3x3 conv{
      .sum = sum, .channel = others.back(), .images = sum.rows, .input = sum.a, .filter = sum.b};
  const auto takes_tap = [&](int side) {
    if (others.size() < 2 || others.end()[-2].extent.constant() < 3 ||
        !find_place(conv, side, others.end()[-2]))
      return false;
    others.erase(others.end() - 2);
    return true;
  };
  if (!takes_tap(1)) return std::nullopt;
  conv.is_line = !takes_tap(0);
  if (conv.is_line) conv.places[0] = conv.taps[0] = conv.pixels[0] = made(Made::no_axis, 0, 1);
  if (others.size() == 1 && conv.taps[0].extent == 3 && conv.taps[1].extent == 3) return conv;
  if (!is_float(sum.multiplier.sum) ||
      (conv.is_line && conv.taps[1].extent.constant() < fewest_taps_of_a_line))
    return std::nullopt;
  cut_into_pieces(conv, others);
  const Sym& channels = others.back().extent;
  return conv.channel.extent == channels || channels % widest_vector == 0 ? std::optional(conv)
                                                                          : std::nullopt;
}

std::optional<Convolution3x3> as_weight_gradient(const Contraction& sum) {
  const std::vector<Var>& rows = sum.rows;
  if (sum.b_is_constant || !sum.batch.empty() || rows.size() != 3 || !is_fixed(rows[0]) ||
      rows[1].extent != 3 || rows[2].extent != 3)
    return std::nullopt;
  Convolution3x3 conv{
      .sum = sum, .is_weight_gradient = true, .channel = rows[0], .images = sum.depth, .input = sum.a};
  const bool slides = find_place(conv, 1, rows[2]) && find_place(conv, 0, rows[1]);
  return slides ? std::optional(conv) : std::nullopt;
}

}  // namespace

std::optional<Convolution3x3> as_convolution_3x3(const Contraction& sum) {
  if (!std::ranges::all_of(sum.batch, is_fixed) || !is_fixed(sum.column) || sum.multiplier.is_wide() ||
      (!sum.b_is_constant && sum.multiplier.steps != 1))
    return std::nullopt;
  const std::optional<Convolution3x3> forward = as_forward(sum);
  return forward ? forward : as_weight_gradient(sum);
}

}  // namespace strop
