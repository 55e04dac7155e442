#include "kernel/int16_scores.h"

#include "kernel/int16_blocks.h"

namespace strop {

bool suits_int16_scores(const Contraction& sum) {
  return sum.multiplier.kind == Multiplier::Kind::fma && sum.depth.size() == 1 &&
         sum.depth[0].extent.is_constant() && sum.depth[0].extent.constant() >= shortest_long_block;
}

Int16Scores::Int16Scores(KernelBuilder& builder, const Stage& stage, Contraction& sum, int width,
                         const Sym& most_rows)
    : again_(stage) {
  const Var& query = stage.axes[0];
  const Var& key = sum.column;
  const DepthBlocks blocks = long_blocks_of(builder, sum.depth[0]);
  const Int16Rows queries(builder, blocks, most_rows, BlockKind::long_block, Storage::scratch);
  const Int16Rows keys(builder, blocks, ceil_div(key.extent, width) * width, BlockKind::long_block,
                       Storage::scratch);

  // Sums of scales, which are NaN if any is.
  const int totals = builder.add_buffer(Storage::scratch, most_rows + 1);
  const Scalar total = accumulator(DType::float32);
  for_keys_ = keys.stages({key}, key, sum.b);
  for_keys_.push_back(
      {.reduced = {key, blocks.block}, .term = keys.scale(key), .stores = {{totals, {0}, total}}});
  for_queries_ = queries.stages({query}, query, sum.a);
  for_queries_.push_back({.axes = {query},
                          .reduced = {blocks.block},
                          .term = queries.scale(query),
                          .stores = {{totals, {query + 1}, total + load(totals, DType::float32, {0})}}});
  for (Stage& each : for_queries_) each.loops = stage.loops;
  again_.axes = {key};
  again_.guard = {
      negation(apply(Op::less_equal, {real_number(0), load(totals, DType::float32, {query + 1})})), query,
      true};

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
  stages.insert(stages.insert(products + 1, again_) - 1, for_queries_.begin(), for_queries_.end());
  stages.insert(stages.begin(), for_keys_.begin(), for_keys_.end());
}

}  // namespace strop
