#include "base/error.h"
#include "kernel/bilinear.h"
#include "kernel/toom_cook.h"

namespace strop {
namespace {

/// The last tiles overhang: these conditions hold where the two axes, the last of `values`, are in range.
std::vector<Sym> in_range(const Substitution& values) {
  std::vector<Sym> conditions;
  for (size_t i = values.size() - 2; i < values.size(); ++i) {
    const Sym margin = values[i].first.extent - 1 - values[i].second;
    if (!never_negative(margin)) conditions.push_back(margin);
  }
  return conditions;
}

/// The parts of a Bilinear for a 3×3 convolution, whose tiles are squares of the result.
struct Winograd {
  Winograd(Store epilogue, Convolution3x3 convolution, int tile_side)
      : epilogue(std::move(epilogue)),
        conv(std::move(convolution)),
        tile_side(tile_side),
        side(tile_side + 2),
        matrices(is_whole() ? whole_toom_cook() : toom_cook(tile_side)),
        grid(extents_of(conv.images)) {
    for (const Var& place : conv.places) grid.push_back(ceil_div(place.extent, tile_side));
  }

  bool is_whole() const { return is_integer(conv.input->dtype); }

  /// The images' indices, and `axes` at point `number` of a square with `width` that starts at a tile.
  Substitution locate(const Sym& tile, const std::array<Var, 2>& axes, int number, int width) const {
    const std::vector<Sym> at = unflatten(tile, grid);
    Substitution values = pair_up(conv.images, at);
    values.emplace_back(axes[0], at[at.size() - 2] * tile_side + number / width);
    values.emplace_back(axes[1], at.back() * tile_side + number % width);
    return values;
  }

  std::vector<Scalar> weights(const Sym& column, std::vector<Scalar>& first) const {
    std::vector<Scalar> taps;
    taps.reserve(9);
    for (int i = 0; i < 9; ++i)
      taps.push_back(
          substitute(padded_right(conv.sum, column), {{conv.taps[0], i / 3}, {conv.taps[1], i % 3}}));
    return transform_square(matrices.filter, taps, first);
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
    return transform_square(matrices.input, square_of(conv.input, tile, conv.pixels, side), first);
  }

  Stage results(const std::vector<Scalar>& products, const Sym& tile) const {
    Stage stage;
    for (const Scalar& sum : transform_square(matrices.output, products, stage.first)) {
      const Substitution values = locate(tile, conv.places, length(stage.stores), tile_side);
      const Scalar result = is_whole() ? apply(Op::shift_right, {sum, literal(DType::int32, 2.0)}) : sum;
      stage.stores.push_back(store_at(epilogue, values, result, in_range(values)));
    }
    return stage;
  }

  /// For the gradient by the weights, which is filterᵀ × Σ ((outputᵀ × gradient) ⊙ (input × data)) over all
  /// tiles. So the tiles are the depth of its products, and the channels their rows.
  Bilinear by_weights(KernelBuilder& builder, const Var& position) const {
    const Var tile = builder.local(product(grid));
    const auto gradients = [this, tile](const Sym& column, std::vector<Scalar>& first) {
      return transform_square(transposed(matrices.output),
                              square_of(padded_right(conv.sum, column), tile, conv.places, tile_side), first);
    };
    const auto data = [this, tile](const Sym& channel, std::vector<Scalar>& first) {
      const Scalar input = substitute(conv.input, {{conv.channel, channel}});
      return transform_square(matrices.input, square_of(input, tile, conv.pixels, side), first);
    };
    const auto taps = [this](const std::vector<Scalar>& products, const Sym& channel) {
      Stage stage;
      for (const Scalar& sum : transform_square(transposed(matrices.filter), products, stage.first)) {
        const int i = length(stage.stores);
        stage.stores.push_back(store_at(
            epilogue, {{conv.channel, channel}, {conv.taps[0], i / 3}, {conv.taps[1], i % 3}}, sum, {}));
      }
      return stage;
    };
    return {.tiles = conv.channel.extent,
            .position = position,
            .depth = tile,
            .column = conv.sum.column,
            .weights = gradients,
            .inputs = data,
            .results = taps,
            .weights_are_known = false,
            .tiles_are_adjacent = true};
  }

  Store epilogue;
  Convolution3x3 conv;
  int tile_side;
  int side;  // of a transformed tile
  ToomCook matrices;
  Shape grid;  // of tiles: images..., y, x
};

}  // namespace

void build_winograd(KernelBuilder& builder) {
  const Stage stage = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(stage, builder.group.known());
  const std::optional<Convolution3x3> convolution = sum ? as_convolution_3x3(*sum) : std::nullopt;
  if (!convolution) fail("Winograd needs a 3×3 convolution of stride 1");
  const Winograd parts(stage.stores[0], *convolution, builder.schedule.winograd_tile);
  const Var position = builder.local(int64_t{parts.side} * parts.side);
  if (convolution->is_by_weights) {
    build_bilinear(builder, parts.by_weights(builder, position));
    return;
  }
  const auto part = [&](auto member) { return std::bind_front(member, &parts); };
  build_bilinear(builder, {.tiles = product(parts.grid),
                           .position = position,
                           .depth = parts.conv.channel,
                           .column = parts.conv.sum.column,
                           .weights = part(&Winograd::weights),
                           .inputs = part(&Winograd::inputs),
                           .results = part(&Winograd::results),
                           .multiplier = multiplier_after_transform(sum->multiplier),
                           .weights_are_known = sum->right_is_known});
}

}  // namespace strop
