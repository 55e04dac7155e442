#include "kernel/builder.h"

namespace strop {

Sym is_one_row(const std::vector<Var>& axes) {
  const auto may_be_one = [](const Var& axis) {
    return !axis.extent.is_constant() && range_of(axis.extent).min <= 1;
  };
  if (axes.empty() || !std::ranges::all_of(axes, may_be_one)) return 0;
  const Sym rows = product(extents_of(axes));
  return max(min(rows, 2 - rows), 0);
}

KernelBuilder::KernelBuilder(const Group& group, const Schedule& schedule, const Target& target,
                             int first_variable)
    : group(group), schedule(schedule), target(target), next_variable_(first_variable) {
  for (const GroupTensor& tensor : group.tensors) {
    result.buffers.push_back({Storage::tensor, tensor.dtype, product(tensor.home.shape),
                              tensor.role == GroupTensor::Role::constant});
  }
}

Blocks KernelBuilder::cut(const Sym& extent, int64_t size, VarKind kind) {
  const Sym step = size == 0 || never_negative(size - extent) ? extent : size;
  const Var block{kind, next_variable_++, step == extent ? 1 : ceil_div(extent, step)};
  const Var inner = local(min(step, extent - step * block));
  return {block, inner, step * block + inner, step};
}

int KernelBuilder::add_buffer(Storage storage, const Sym& elements, DType dtype) {
  result.buffers.push_back({storage, dtype, elements, storage == Storage::packed});
  return length(result.buffers) - 1;
}

Stage KernelBuilder::with_offsets(Stage stage, const Offset& offset) const {
  const auto place = [&](int tensor, const std::vector<Sym>& indices) {
    return std::vector{offset ? offset(tensor, indices) : offset_in(group.tensors[tensor], indices)};
  };
  change_expressions(stage, [&](const Scalar& x) {
    return replace_loads(x, [&](const Scalar& access) {
      ScalarNode flat = *access;
      flat.indices = place(access->tensor, access->indices);
      return Scalar(std::move(flat));
    });
  });
  // Only a result that is written once, from one end to the other, gains from non-temporal stores.
  const bool stores_in_order = (schedule.is<LoopsSchedule>() || schedule.is<RowsSchedule>()) &&
                               group.stages.back().order == Order::at_end;
  for (Store& store : stage.stores) {
    store.indices = place(store.buffer, store.indices);
    const GroupTensor& tensor = group.tensors[store.buffer];
    const int64_t elements = std::min(hint_of(product(tensor.shape)), hint_of(product(tensor.home.shape)));
    store.is_non_temporal = stores_in_order && tensor.role == GroupTensor::Role::result &&
                            size_of(tensor.dtype) >= 4 && elements * size_of(tensor.dtype) >= target.l3_bytes;
  }
  return stage;
}

Packing KernelBuilder::pack(const Contraction& sum, int width, Storage storage) {
  const Var panel = local(ceil_div(sum.column.extent, width));
  const Var within = local(width);
  std::vector<Var> axes = sum.batch;
  axes.push_back(panel);
  axes.insert(axes.end(), sum.depth.begin(), sum.depth.end());
  axes.push_back(within);
  const Sym offset = flatten(as_indices(axes), extents_of(axes));
  const int buffer = add_buffer(storage, product(extents_of(axes)), sum.b->dtype);

  // The last panel is padded with zeros, so that tiles need no mask until their epilogue.
  const Scalar value = padded_b(sum, Sym(panel) * width + within);
  const Sym read_at =
      substitute(offset, {{panel, Sym(sum.column) / width}, {within, Sym(sum.column) % width}});
  return {{.axes = axes, .stores = {{buffer, {offset}, value}}}, load(buffer, value->dtype, {read_at})};
}

Scalar KernelBuilder::add_panels(const Contraction& sum) {
  const Packing packing = pack(sum, panel_width(), sum.b_is_constant ? Storage::packed : Storage::shared);
  add_loops(packing.stage, default_grain, sum.b_is_constant);
  result.kernels.back().may_leave_loop = !is_moved_by_sizes(sum.b) && !sum.b_is_constant;
  return packing.element;
}

PartialSums KernelBuilder::partial_sums(const Stage& whole, const Contraction& sum, const Var& part) {
  std::vector<Var> axes{part};
  for (const std::vector<Var>& more : {sum.batch, sum.rows, {sum.column}})
    axes.insert(axes.end(), more.begin(), more.end());
  const DType dtype = whole.term->dtype;
  const int buffer = add_buffer(Storage::shared, product(extents_of(axes)), dtype);
  const Sym offset = flatten(as_indices(axes), extents_of(axes));
  const Var each = local(part.extent);
  const Scalar partial = load(buffer, dtype, {substitute(offset, {{part, each}})});
  const Store store{buffer, {offset}, accumulator(dtype)};
  if (each.extent == 1)
    return {store, {.axes = whole.axes, .stores = {store_at(whole.stores[0], {}, partial, {})}}};
  return {store, {.axes = whole.axes, .reduced = {each}, .term = partial, .stores = whole.stores}};
}

Tiling KernelBuilder::tiling(const Multiplier& multiplier) const {
  const GemmBlocking& own = blocking();
  return {.rows = own.tile_rows,
          .vectors = own.tile_vectors,
          .depth_block = own.depth_block,
          .unroll = std::max(own.unroll, 1),
          .prefetch_weights = own.prefetch_weights != 0,
          .multiplier = multiplier};
}

std::vector<Var> KernelBuilder::work_item_axes(std::vector<Var> outer, const Blocks& rows,
                                               const Blocks& columns) const {
  const bool panels_first = schedule.is<GemmBlocking>() && blocking().panels_first != 0;
  outer.push_back(panels_first ? columns.block : rows.block);
  outer.push_back(panels_first ? rows.block : columns.block);
  return outer;
}

void KernelBuilder::add(Kernel kernel) {
  kernel.prepares = kernel.prepares || group.prepares;
  if (!target.gpu) {
    kernel.threads = kernel.prepares ? 0 : schedule.parallelism.threads;
  } else if (kernel.threads == 0) {
    const auto* loops = schedule.find<GpuLoopsSchedule>();
    kernel.threads =
        loops != nullptr ? loops->block_threads : std::min(usual_block_threads, target.gpu->block_threads);
  }
  result.kernels.push_back(std::move(kernel));
}

}  // namespace strop
