#include "base/error.h"
#include "kernel/block_tile.h"
#include "lower/gpu_block.h"
#include "lower/lower.h"

namespace strop {
namespace {

constexpr int64_t shared_alignment = 16;

int64_t shared_bytes_of(const Stage& stage, int threads) {
  if (stage.tiling) return BlockTile(*stage.tiling).shared_bytes();
  return stage.term && stage.order == Order::at_end ? shared_bytes_to_reduce(stage, threads) : 0;
}

/// A scan, a scatter or a sort: each thread has whole rows, and goes along them as a processor does.
void emit_by_rows(Block& block, Stage stage) {
  const Points rows(std::exchange(stage.axes, {}), false);
  const auto workers = static_cast<int>(std::clamp<int64_t>(range_of(rows.count()).max, 1, block.threads));
  block.emitter.scratch_share = {block.thread, min(rows.count(), workers)};
  block.share_out(rows, workers, [&](const Substitution& row) {
    const Stage own = substitute(stage, row);
    own.order == Order::sorted ? emit_gpu_sort(block.emitter, own) : emit_steps(block.emitter, own);
  });
}

void emit_stage(Block& block, const Stage& stage) {
  if (stage.order != Order::at_end) {
    emit_by_rows(block, stage);
  } else if (stage.tiling) {
    emit_gpu_contract(block, stage, *stage.tiling);
  } else if (stage.term) {
    emit_gpu_reduce(block, stage);
  } else {
    block.share_out(Points(stage.axes, stores_along_last_axis(stage)), block.threads,
                    [&](const Substitution& point) { Point(block.emitter, point).finish(stage); });
  }
}

/// In shared memory while `room` lasts, and otherwise in the block's part of the device's memory. Returns
/// the shared bytes that it has taken.
int64_t place_scratch(Emitter& emitter, const Kernel& kernel, const std::vector<Buffer>& buffers,
                      int64_t room) {
  int64_t taken = 0;
  for (const Stage& stage : kernel.stages) {
    const int number = stage.stores[0].buffer;
    if (buffers[number].storage != Storage::scratch) continue;
    const Sym bytes = buffers[number].elements * size_of(buffers[number].dtype);
    if (range_of(bytes).max > room - taken - shared_alignment) {
      emitter.place(number, emitter.reserve_scratch(bytes));
      continue;
    }
    emitter.place(number, emitter.code.offset(emitter.code.argument(KernelArgument::shared),
                                              emitter.code.integer(taken), 1));
    taken += round_up(range_of(bytes).max, shared_alignment);
  }
  return taken;
}

/// Those that L2 can keep meanwhile, without tables, of which a call reads little.
std::map<int, int64_t> weights_to_fetch(const Kernel& kernel, const std::vector<Buffer>& buffers) {
  constexpr int64_t most_bytes = 16 << 20;
  std::set<int> tables;
  for (const Stage& stage : kernel.stages) {
    for (const Scalar& access : loads_in(stage)) {
      if (!access->operands.empty()) tables.insert(access->tensor);
    }
  }
  std::map<int, int64_t> weights;
  const std::vector<int> arguments = arguments_of(kernel, buffers);
  for (int i = 0; i < length(arguments); ++i) {
    const Buffer& buffer = buffers[arguments[i]];
    const Sym bytes = buffer.elements * size_of(buffer.dtype) / widest_gpu_access * widest_gpu_access;
    if (buffer.is_constant && !tables.contains(arguments[i]) && bytes.is_constant() && bytes != 0 &&
        bytes.constant() <= most_bytes)
      weights[i] = bytes.constant();
  }
  return weights;
}

}  // namespace

LoweredKernel lower_for_gpu(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target) {
  const Gpu gpu = target.gpu.value_or(Gpu());
  int64_t of_a_stage = 0;
  for (const Stage& stage : kernel.stages)
    of_a_stage = std::max(of_a_stage, shared_bytes_of(stage, kernel.threads));
  require(kernel.threads <= gpu.block_threads && of_a_stage <= gpu.shared_bytes,
          "a block would have {} threads and {} bytes of shared memory, but the device allows {} and {}",
          kernel.threads, of_a_stage, gpu.block_threads, gpu.shared_bytes);

  Emitter emitter(kernel, buffers, target);
  emitter.bind_work_item(kernel, emitter.work_item_of(product(extents_of(kernel.parallel))));
  const int64_t lasting = place_scratch(emitter, kernel, buffers, gpu.shared_bytes - of_a_stage);
  Block block(emitter, kernel.threads, lasting);
  emitter.in_their_loops(kernel.stages, [&](const Stage& stage) {
    emit_stage(block, stage);
    if (&stage != &kernel.stages.back() || product(extents_of(stage.loops)) != 1) block.barrier();
  });
  return {emitter.code.finish(),   product(extents_of(kernel.parallel)) * kernel.runs,
          emitter.scratch_bytes(), kernel.threads,
          lasting + of_a_stage,    weights_to_fetch(kernel, buffers)};
}

}  // namespace strop
