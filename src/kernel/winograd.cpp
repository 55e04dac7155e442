#include "base/error.h"
#include "kernel/bilinear.h"
#include "kernel/convolution_3x3.h"
#include "kernel/toom_cook.h"

namespace strop {
namespace {

/// The parts of a Bilinear for a 3×3 convolution, whose tiles are squares of the result.
struct Winograd {
  Winograd(Store epilogue, Convolution3x3 convolution, int tile_side)
      : epilogue(std::move(epilogue)),
        conv(std::move(convolution)),
        tile_side(tile_side),
        side(tile_side + 2),
        matrices(is_whole() ? whole_toom_cook() : toom_cook(tile_side)),
        grid(extents_of(conv.images)) {
    for (int i = 0; i < 2; ++i) {
      const int64_t dilation = conv.dilations.at(i);
      grid.push_back(ceil_div(conv.places.at(i).extent, dilation * span()) * dilation);
    }
  }

  /// The results that a tile has along x.
  int64_t span() const { return conv.is_line ? tile_side * tile_side : tile_side; }

  bool is_whole() const { return is_integer(conv.input->dtype); }

  /// Along y and x, from the start of a square with `width` to its point `number`.
  std::array<Sym, 2> steps_to(const Sym& number, int width) const {
    if (conv.is_line) return {0, number / width * tile_side + number % width};
    return {number / width, number % width};
  }

  /// Where a piece overhangs the filter, one of these is negative for the pixels that no window of the tile
  /// has. A huge value there would cancel only roughly, and in all results alike, so the guard would miss it.
  std::vector<Sym> is_in_a_window(int number) const {
    std::vector<Sym> margins;
    for (int i = 0; i < length(conv.is_tap); ++i) {
      const Sym step = steps_to(number, side).at(conv.is_line ? 1 : i);
      margins.push_back(substitute(conv.is_tap[i], {{conv.taps[0], 0}, {conv.taps[1], 0}}) + span() - 1 -
                        step);
    }
    return margins;
  }

  /// The images' indices, and `axes` at point `number` of a square with `width` that starts at a tile.
  Substitution locate(const Sym& tile, const std::array<Var, 2>& axes, const Sym& number, int width) const {
    const std::vector<Sym> at = unflatten(tile, grid);
    Substitution values = pair_up(conv.images, at);
    const std::array<Sym, 2> steps = steps_to(number, width);
    // A dilated filter's tile has the places of one phase.
    for (int i = 0; i < 2; ++i) {
      const Sym& own = at.end()[i - 2];
      const int64_t dilation = conv.dilations.at(i);
      values.emplace_back(axes.at(i), (own / dilation * span() + steps.at(i)) * dilation + own % dilation);
    }
    return values;
  }

  std::vector<Scalar> weights(const Sym& column, std::vector<Scalar>& first) const {
    Contraction pieces = conv.sum;
    pieces.b = when(conv.is_tap, conv.filter, literal(conv.filter->dtype, 0.0));
    return transform_square(matrices.filter, taps_of(padded_b(pieces, column)), first);
  }

  std::vector<Scalar> taps_of(const Scalar& filter) const {
    std::vector<Scalar> taps;
    taps.reserve(9);
    for (int i = 0; i < 9; ++i)
      taps.push_back(substitute(filter, {{conv.taps[0], i / 3}, {conv.taps[1], i % 3}}));
    return taps;
  }

  /// The values of `x` over a square with `width` that starts at a tile, with zeros where that overhangs.
  std::vector<Scalar> square_of(const Scalar& x, const Sym& tile, const std::array<Var, 2>& axes,
                                int width) const {
    std::vector<Scalar> square;
    for (int i = 0; i < width * width; ++i) {
      const Substitution values = locate(tile, axes, i, width);
      square.push_back(when(in_range(values), substitute(x, values), literal(x->dtype, 0.0)));
    }
    return square;
  }

  std::vector<Scalar> inputs(const Sym& tile, std::vector<Scalar>& first) const {
    std::vector<Scalar> square = square_of(conv.input, tile, conv.pixels, side);
    for (int i = 0; i < length(square); ++i)
      square[i] = when(is_in_a_window(i), square[i], literal(conv.input->dtype, 0.0));
    return transform_square(matrices.input, square, first);
  }

  std::vector<Scalar> results(const std::vector<Scalar>& products, std::vector<Scalar>& first) const {
    std::vector<Scalar> sums = transform_square(matrices.output, products, first);
    for (Scalar& sum : sums) sum = is_whole() ? apply(Op::shift_right, {sum, whole_number(2)}) : sum;
    return sums;
  }

  Bilinear forward(const Var& position) const {
    const auto part = [&](auto member) { return std::bind_front(member, this); };
    return {.sum = conv.sum,
            .epilogue = epilogue,
            .tiles = product(grid),
            .side = tile_side,
            .position = position,
            .depth = conv.channel,
            .weights = part(&Winograd::weights),
            .inputs = part(&Winograd::inputs),
            .results = part(&Winograd::results),
            .locate = [this](const Sym& tile,
                             const Sym& result) { return locate(tile, conv.places, result, tile_side); },
            .taps = taps_of(conv.filter),
            .multiplier = multiplier_after_transform(conv.sum.multiplier)};
  }

  /// For the weight gradient, which is filterᵀ × Σ ((outputᵀ × gradient) ⊙ (input × data)) over all
  /// tiles. So the tiles are the depth of its products, and the channels their rows.
  Bilinear weight_gradient(KernelBuilder& builder, const Var& position) const {
    const Var tile = builder.local(product(grid));
    const auto gradients = [this, tile](const Sym& column, std::vector<Scalar>& first) {
      return transform_square(transposed(matrices.output),
                              square_of(padded_b(conv.sum, column), tile, conv.places, tile_side), first);
    };
    const auto data = [this, tile](const Sym& channel, std::vector<Scalar>& first) {
      const Scalar input = substitute(conv.input, {{conv.channel, channel}});
      return transform_square(matrices.input, square_of(input, tile, conv.pixels, side), first);
    };
    const auto taps = [this](const std::vector<Scalar>& products, std::vector<Scalar>& first) {
      return transform_square(transposed(matrices.filter), products, first);
    };
    const auto locate_tap = [this](const Sym& channel, const Sym& tap) {
      return Substitution{{conv.channel, channel}, {conv.taps[0], tap / 3}, {conv.taps[1], tap % 3}};
    };
    return {.sum = conv.sum,
            .epilogue = epilogue,
            .tiles = conv.channel.extent,
            .side = 3,
            .position = position,
            .depth = tile,
            .weights = gradients,
            .inputs = data,
            .results = taps,
            .locate = locate_tap,
            .is_weight_gradient = true};
  }

  Store epilogue;
  Convolution3x3 conv;
  int tile_side;
  int side;  // of a transformed tile
  ToomCook matrices;
  Shape grid;  // of tiles: images..., y, x
};

}  // namespace

void build(KernelBuilder& builder, const WinogradSchedule& schedule) {
  const Stage stage = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(stage, builder.group.constants());
  const std::optional<Convolution3x3> convolution = sum ? as_convolution_3x3(*sum) : std::nullopt;
  if (!convolution) fail("Winograd needs a convolution of stride 1");
  const Winograd parts(stage.stores[0], *convolution,
                       convolution->is_line ? tile_side_of_a_line : schedule.winograd_tile);
  const Var position = builder.local(int64_t{parts.side} * parts.side);
  build_bilinear(builder, convolution->is_weight_gradient ? parts.weight_gradient(builder, position)
                                                          : parts.forward(position));
}

}  // namespace strop
