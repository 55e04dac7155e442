#include "base/error.h"
#include "kernel/bilinear.h"

namespace strop {
namespace {

/// The parts of a Bilinear for one level of Strassen's algorithm: seven products of quarters in place of
/// eight. A tile is two neighbouring rows, and the depth and the columns are cut in the middle.
struct Strassen {
  Strassen(Store epilogue, Contraction contraction, KernelBuilder& builder)
      : epilogue(std::move(epilogue)),
        sum(std::move(contraction)),
        rows(product(extents_of(sum.rows))),
        depth(builder.local(sum.depth[0].extent / 2)),
        column(builder.local(sum.column.extent / 2)) {}

  /// The row axes at one of a tile's two rows.
  Substitution locate(const Sym& tile, int second) const {
    return pair_up(sum.rows, unflatten(tile * 2 + second, extents_of(sum.rows)));
  }

  /// The condition that a tile has this row: an odd count leaves the last tile without its second.
  std::vector<Sym> in_range(const Sym& tile, int second) const {
    const Sym margin = rows - 1 - (tile * 2 + second);
    return never_negative(margin) ? std::vector<Sym>() : std::vector{margin};
  }

  std::vector<Scalar> weights(const Sym& place, std::vector<Scalar>& /*first*/) const {
    const auto b = [&](int i, int j) {
      const Substitution values{{sum.depth[0], depth.extent * i + depth},
                                {sum.column, column.extent * j + place}};
      return when({column.extent - 1 - place}, substitute(sum.right, values), literal(DType::float32, 0.0));
    };
    return {b(0, 0) + b(1, 1), b(0, 0),           b(0, 1) - b(1, 1), b(1, 0) - b(0, 0),
            b(1, 1),           b(0, 0) + b(0, 1), b(1, 0) + b(1, 1)};
  }

  std::vector<Scalar> inputs(const Sym& tile, std::vector<Scalar>& /*first*/) const {
    const auto a = [&](int i, int j) {
      Substitution values = locate(tile, i);
      values.emplace_back(sum.depth[0], depth.extent * j + depth);
      return when(in_range(tile, i), substitute(sum.left, values), literal(DType::float32, 0.0));
    };
    return {a(0, 0) + a(1, 1), a(1, 0) + a(1, 1), a(0, 0),          a(1, 1),
            a(0, 0) + a(0, 1), a(1, 0) - a(0, 0), a(0, 1) - a(1, 1)};
  }

  Stage results(const std::vector<Scalar>& m, const Sym& tile) const {
    Stage stage;
    for (const Scalar& value :
         {m[0] + m[3] - m[4] + m[6], m[2] + m[4], m[1] + m[3], m[0] - m[1] + m[2] + m[5]}) {
      const int quarter = length(stage.stores);
      Substitution values = locate(tile, quarter / 2);
      values.emplace_back(sum.column, column.extent * (quarter % 2) + column);
      stage.stores.push_back(store_at(epilogue, values, value, in_range(tile, quarter / 2)));
    }
    return stage;
  }

  Store epilogue;
  Contraction sum;
  Sym rows;
  Var depth;
  Var column;
};

}  // namespace

void build_strassen(KernelBuilder& builder) {
  const Stage stage = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(stage, builder.group.known());
  if (!sum || !has_halves(*sum)) fail("Strassen needs several rows, and a matrix of weights with even sides");
  const Strassen parts(stage.stores[0], *sum, builder);
  const auto part = [&](auto member) { return std::bind_front(member, &parts); };
  build_bilinear(builder, {.tiles = ceil_div(parts.rows, 2),
                           .position = builder.local(7),
                           .depth = parts.depth,
                           .column = parts.column,
                           .weights = part(&Strassen::weights),
                           .inputs = part(&Strassen::inputs),
                           .results = part(&Strassen::results)});
}

}  // namespace strop
