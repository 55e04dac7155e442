#include "base/error.h"
#include "kernel/builder.h"
#include "kernel/toom_cook.h"

// A 3×3 convolution as three transforms around a batch of matrix products, one for each position of a
// transformed tile:  products[position][tile][n] = Σ_c inputs[position][tile][c] × filters[position][c][n].

namespace strop {
namespace {

/// Keeps the positions' rows, which a transform touches together, out of each other's cache sets.
constexpr int position_padding = 16;

class Winograd {
 public:
  Winograd(KernelBuilder& builder, Stage stage, Convolution3x3 convolution)
      : builder_(builder),
        stage_(std::move(stage)),
        conv_(std::move(convolution)),
        tile_(builder.schedule.winograd_tile),
        side_(tile_ + 2),
        matrices_(toom_cook(tile_)),
        width_(builder.panel_width()),
        position_(builder.local(int64_t{side_} * side_)),
        grid_(extents_of(conv_.images)) {
    for (const Var& place : conv_.places) grid_.push_back(ceil_div(place.extent, tile_));
  }

  void build() {
    const Schedule& schedule = builder_.schedule;
    const Sym channels = conv_.channel.extent;
    const Blocks tiles = builder_.cut(product(grid_), schedule.row_block, VarKind::task);
    const Blocks columns =
        builder_.cut(conv_.sum.column.extent, int64_t{schedule.panel_block} * width_, VarKind::task);
    const Blocks panels = builder_.cut(columns.inner.extent, width_, VarKind::local);
    const Sym column = columns.size * columns.block + panels.position;
    Kernel kernel{.parallel = builder_.task_axes({}, tiles, columns), .serial = panels.block};

    const Scalar filter = substitute(pack_filters(), {{conv_.sum.column, column}});
    const bool shared = schedule.shared_transform != 0;
    const Sym input_stride = (shared ? product(grid_) : tiles.size) * channels + position_padding;
    const int inputs =
        builder_.add_buffer(shared ? Storage::shared : Storage::scratch, input_stride * position_.extent);
    if (shared) {
      const Var tile = builder_.local(product(grid_));
      builder_.add_loops(transform_inputs(tile, tile, inputs, input_stride), default_task_elements, false);
    } else {
      kernel.stages.push_back(transform_inputs(tiles.inner, tiles.position, inputs, input_stride));
      kernel.hoisted = 1;
    }

    const Sym product_stride = tiles.size * width_ + position_padding;
    const int products = builder_.add_buffer(Storage::scratch, product_stride * position_.extent);
    const Sym product_at = product_stride * position_ + Sym(tiles.inner) * width_ + panels.inner;
    const Sym input_at =
        input_stride * position_ + (shared ? tiles.position : tiles.inner) * channels + conv_.channel;
    kernel.stages.push_back({.axes = {position_, tiles.inner, panels.inner},
                             .reduced = {conv_.channel},
                             .term = load(inputs, DType::float32, {input_at}) * filter,
                             .stores = {{products, {product_at}, accumulator(DType::float32)}},
                             .tiling = builder_.tiling()});
    kernel.stages.push_back(
        transform_products(load(products, DType::float32, {product_at}), tiles.position, column));
    kernel.stages.back().axes = {tiles.inner, panels.inner};
    builder_.add(std::move(kernel));
  }

 private:
  /// The images' indices, and `axes` at this row and column of a tile.
  Substitution locate(const Sym& tile, const std::array<Var, 2>& axes, int row, int column) const {
    const std::vector<Sym> at = unflatten(tile, grid_);
    Substitution values = pair_up(conv_.images, at);
    values.emplace_back(axes[0], at[at.size() - 2] * tile_ + row);
    values.emplace_back(axes[1], at.back() * tile_ + column);
    return values;
  }

  /// The last tiles overhang: these conditions hold where the two axes, the last of `values`, are in range.
  static std::vector<Sym> in_range(const Substitution& values) {
    std::vector<Sym> conditions;
    for (size_t i = values.size() - 2; i < values.size(); ++i) {
      const Sym margin = values[i].first.extent - 1 - values[i].second;
      if (!never_negative(margin)) conditions.push_back(margin);
    }
    return conditions;
  }

  /// Adds the kernel that transforms and packs the filters, and returns the load of one by position.
  Scalar pack_filters() {
    Contraction sum = conv_.sum;
    sum.depth = {position_, conv_.channel};
    Packing packing = builder_.pack(sum, width_, Storage::packed);
    const Store whole = packing.stage.stores[0];
    std::vector<Scalar> taps;
    taps.reserve(9);
    for (int i = 0; i < 9; ++i)
      taps.push_back(substitute(whole.value, {{conv_.taps[0], i / 3}, {conv_.taps[1], i % 3}}));

    Stage& stage = packing.stage;
    std::erase(stage.axes, position_);
    stage.stores.clear();
    for (const Scalar& value : transform_square(matrices_.filter, taps, stage.first)) {
      stage.stores.push_back(
          {whole.buffer, {substitute(whole.indices[0], {{position_, length(stage.stores)}})}, value});
    }
    builder_.add_loops(stage, default_task_elements, true);
    return packing.element;
  }

  Stage transform_inputs(const Var& axis, const Sym& tile, int buffer, const Sym& position_stride) const {
    std::vector<Scalar> pixels;
    for (int i = 0; i < side_ * side_; ++i) {
      const Substitution values = locate(tile, conv_.pixels, i / side_, i % side_);
      pixels.push_back(when(in_range(values), substitute(conv_.input, values), literal(DType::float32, 0.0)));
    }
    Stage stage{.axes = {axis, conv_.channel}};
    for (const Scalar& value : transform_square(matrices_.input, pixels, stage.first)) {
      const Sym offset = position_stride * length(stage.stores) + axis * conv_.channel.extent + conv_.channel;
      stage.stores.push_back({buffer, {offset}, value});
    }
    return stage;
  }

  /// The inverse transform, with the convolution's epilogue.
  Stage transform_products(const Scalar& product, const Sym& tile, const Sym& column) const {
    std::vector<Scalar> products;
    for (int i = 0; i < side_ * side_; ++i) products.push_back(substitute(product, {{position_, i}}));
    Stage stage;
    const Store& epilogue = stage_.stores[0];
    for (const Scalar& sum : transform_square(matrices_.output, products, stage.first)) {
      Substitution values =
          locate(tile, conv_.places, length(stage.stores) / tile_, length(stage.stores) % tile_);
      const std::vector<Sym> conditions = in_range(values);
      values.emplace_back(conv_.sum.column, column);
      stage.stores.push_back({epilogue.buffer,
                              {substitute(epilogue.indices[0], values)},
                              with_accumulator(substitute(epilogue.value, values), sum),
                              conditions});
    }
    return stage;
  }

  KernelBuilder& builder_;
  Stage stage_;
  Convolution3x3 conv_;
  int tile_;
  int side_;
  ToomCook matrices_;
  int width_;
  Var position_;
  Shape grid_;  // of tiles: images..., y, x
};

}  // namespace

void build_winograd(KernelBuilder& builder) {
  const Stage stage = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(stage, builder.group.known());
  const std::optional<Convolution3x3> convolution = sum ? as_convolution_3x3(*sum) : std::nullopt;
  if (!convolution) fail("Winograd needs a 3×3 convolution of stride 1");
  Winograd(builder, stage, *convolution).build();
}

}  // namespace strop
