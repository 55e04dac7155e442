#include "kernel/block_product.h"

#include "kernel/int16_blocks.h"

namespace strop {
namespace {

/// With fewer, each block's scaling would take as long as its products save.
constexpr int64_t fewest_channels = 32;

/// The rows of the A operand, each of which is converted once however many taps read it.
struct Pixels {
  Var pixel;
  Scalar value;                   // by pixel and channel
  Sym read;                       // the pixel that a row reads at a tap
  std::vector<Sym> conditions{};  // of the padding
};

std::optional<Pixels> pixels_of(KernelBuilder& builder, const Contraction& sum) {
  const Var& channel = sum.depth.back();
  if (sum.depth.size() == 1) {
    const Shape extents = extents_of(sum.rows);
    const Var row = builder.local(product(extents));
    return Pixels{row, substitute(sum.a, pair_up(sum.rows, unflatten(row, extents))),
                  flatten(as_indices(sum.rows), extents)};
  }
  const bool is_padded = pads_with_zeros(sum.a);
  const Scalar element = is_padded ? sum.a->operands[0] : sum.a;
  const std::vector<Sym> conditions = is_padded ? sum.a->indices : std::vector<Sym>();
  if (!is_plain_load(element) ||
      std::ranges::any_of(conditions, [&](const Sym& x) { return uses(x, channel); }))
    return std::nullopt;
  const Sym start = element->indices[0] - channel;
  const Sym& elements = builder.result.buffers[element->tensor].elements;
  if (uses(start, channel) || start % channel.extent != 0 || elements % channel.extent != 0)
    return std::nullopt;
  const Var pixel = builder.local(elements / channel.extent);
  return Pixels{pixel, load(element->tensor, element->dtype, {pixel * channel.extent + channel}),
                start / channel.extent, conditions};
}

}  // namespace

bool suits_block_product(const Contraction& sum) {
  return sum.b_is_constant && sum.multiplier.kind == Multiplier::Kind::fma && sum.batch.empty() &&
         !sum.depth.empty() && sum.depth.back().extent.constant() >= fewest_channels;
}

std::optional<FixedPointSum> as_block_product(KernelBuilder& builder, const Contraction& sum) {
  if (!suits_block_product(sum)) return std::nullopt;
  const std::optional<Pixels> pixels = pixels_of(builder, sum);
  if (!pixels) return std::nullopt;
  const Var& channel = sum.depth.back();
  const DepthBlocks blocks = blocks_of(builder, channel, long_block_size(channel.extent.constant()));
  const Int16Panels weights = add_int16_panels(builder, sum, blocks);
  const Int16Rows data(builder, blocks, pixels->pixel.extent, BlockKind::bounded_norm, Storage::shared);
  data.add_kernel(pixels->pixel, pixels->value);

  // The emitter ends a block at each step of the first axis, so the taps join that.
  std::vector<Var> outer = sum.depth;
  outer.back() = blocks.block;
  const Var block = builder.local(product(extents_of(outer)));
  const auto by_block = [&, values = pair_up(outer, unflatten(block, extents_of(outer)))](const Scalar& x) {
    return substitute(x, values);
  };
  const auto padded = [&](const Scalar& x) {
    return by_block(when(pixels->conditions, x, literal(x->dtype, 0.0)));
  };

  FixedPointSum result{.integers = sum, .floats = sum, .data_scale = padded(data.scale(pixels->read))};
  Contraction& integers = result.integers;
  integers.multiplier = int16_pairs;
  integers.depth = {block, blocks.pair};
  integers.a = padded(data.word(pixels->read));
  integers.b = by_block(weights.word);
  integers.of_block =
      cast(accumulator(DType::int32), DType::float32) * by_block(weights.scale) * result.data_scale;

  const Var half = builder.local(2);
  result.floats.depth = {block, blocks.pair, half};
  result.floats.a = by_block(blocks.at(sum.a, 2 * Sym(blocks.pair) + half));
  result.floats.b = by_block(cast(code_in(weights.word, 16, half), DType::float32) * weights.scale);
  return result;
}

}  // namespace strop
