#include "kernel/int16_scores.h"

#include <cmath>

#include "kernel/int16_blocks.h"

namespace strop {
namespace {

/// Of a score, and so relative in its probability. It is reached where the norms of a query and a key allow a
/// score of about 300.
constexpr double largest_error = 0x1p-8;

/// The literal factor that the epilogue gives the sum first, such as 1 / √width.
double magnification_in(const Scalar& epilogue) {
  double factor = 1;
  visit(epilogue, [&](const Scalar& x) {
    if (x->operands.size() < 2 || x->operands[0]->op != Op::accumulator || x->operands[1]->op != Op::literal)
      return;
    const double number = std::abs(x->operands[1]->value.real);
    if (x->op == Op::mul || x->op == Op::fma || x->op == Op::div)
      factor = x->op == Op::div ? 1 / number : number;
  });
  return factor;
}

}  // namespace

bool suits_int16_scores(const Contraction& sum) {
  return sum.multiplier.kind == Multiplier::Kind::fma && !sum.multiplier.is_wide() && sum.depth.size() == 1 &&
         sum.depth[0].extent.is_constant() && sum.depth[0].extent.constant() >= shortest_long_block;
}

Int16Scores::Int16Scores(KernelBuilder& builder, const Stage& stage, Contraction& sum, int width,
                         const Sym& most_rows) {
  const Var& query = stage.axes[0];
  const Var& key = sum.column;
  const DepthBlocks blocks = long_blocks_of(builder, sum.depth[0]);
  const Int16Rows queries(builder, blocks, most_rows, BlockKind::long_block, Storage::scratch);
  const Int16Rows keys(builder, blocks, ceil_div(key.extent, width) * width, BlockKind::long_block,
                       Storage::scratch);

  const int coarsest = builder.add_buffer(Storage::scratch, 1);
  const int errors = builder.add_buffer(Storage::scratch, most_rows);
  const int counts =
      builder.add_buffer(Storage::scratch, 2);  // of the queries in floats: in earlier steps, and in this one
  const Scalar total = accumulator(DType::float32);
  const auto count = [&](int which) { return load(counts, DType::float32, {which}); };
  for_keys_ = keys.stages({key}, key, sum.b);
  for_keys_.push_back({.reduced = {key, blocks.block},
                       .combine = Op::max,
                       .term = keys.scale(key),
                       .stores = {{coarsest, {0}, total}}});
  for_keys_.push_back({.stores = {{counts, {0}, real_number(0)}}});

  // Each factor's codes have a norm of 2^15, and meet the other's rounding, whose variance is 1/12.
  const Scalar error = total * load(coarsest, DType::float32, {0}) *
                       real_number(0x1p15 / std::sqrt(6) * magnification_in(stage.stores[0].value));
  const Scalar is_trusted =
      apply(Op::less_equal, {load(errors, DType::float32, {query}), real_number(largest_error)});
  for_queries_ = queries.stages({query}, query, sum.a);
  for_queries_.push_back({.axes = {query},
                          .reduced = {blocks.block},
                          .term = queries.scale(query),
                          .stores = {{errors, {query}, error}}});
  for_queries_.push_back({.reduced = {query},
                          .term = apply(Op::select, {is_trusted, real_number(0), real_number(1)}),
                          .stores = {{counts, {1}, total}}});

  // The keys are packed as floats too, once the first query needs that.
  Packing floats = builder.pack(sum, width, Storage::scratch);
  const Scalar is_first =
      apply(Op::select, {apply(Op::equal, {count(0), real_number(0)}), count(1), real_number(0)});
  floats.stage.guard = {apply(Op::less, {real_number(0), is_first}), builder.local(1), true};
  again_ = {floats.stage,
            {.stores = {{counts, {0}, count(0) + count(1)}}},
            {.axes = {builder.local(1), key},
             .reduced = sum.depth,
             .term = sum.a * floats.element,
             .stores = stage.stores,
             .tiling = Tiling{.vectors = width / builder.target.lanes},
             .guard = {negation(is_trusted), query, true}}};
  for (std::vector<Stage>* stages : {&for_queries_, &again_}) {
    for (Stage& each : *stages) each.loops = stage.loops;
  }

  sum.multiplier = int16_pairs;
  sum.depth = {blocks.block, blocks.pair};
  sum.a = queries.word(query);
  sum.b = keys.word(key);
  sum.of_block = cast(accumulator(DType::int32), DType::float32) * queries.scale(query) * keys.scale(key);
}

void Int16Scores::complete(Kernel& kernel) const {
  std::vector<Stage>& stages = kernel.stages;
  const auto products =
      std::ranges::find_if(stages, [](const Stage& stage) { return static_cast<bool>(stage.of_block); });
  stages.insert(stages.insert(products + 1, again_.begin(), again_.end()) - 1, for_queries_.begin(),
                for_queries_.end());
  stages.insert(stages.begin(), for_keys_.begin(), for_keys_.end());
}

}  // namespace strop
