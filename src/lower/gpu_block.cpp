#include "lower/gpu_block.h"

#include "kernel/access.h"
#include "kernel/block_tile.h"

namespace strop {
namespace {

bool is_multiple(const Sym& extent, int factor) {
  const Atom* atom = extent.as_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::minimum)
    return is_multiple(atom->left, factor) && is_multiple(atom->right, factor);
  return extent % factor == 0;
}

}  // namespace

Sym capacity_of(const Var& axis) {
  constexpr int64_t longest_cut = 1 << 22;
  bool is_cut = false;
  visit_variables(axis.extent,
                  [&](const Var& variable) { is_cut = is_cut || variable.kind != VarKind::size; });
  const int64_t most = range_of(axis.extent).max;
  return is_cut && most <= longest_cut ? most : axis.extent;
}

bool has_whole_vectors(const Var& axis, int lanes) { return is_multiple(axis.extent, lanes); }

Sym margin_of(const Var& axis, const Sym& first, const Sym& lane) {
  return axis.extent - 1 - first - (has_whole_vectors(axis) ? 0 : lane);
}

bool stores_along_last_axis(const Stage& stage) {
  const std::vector<Var> axes = long_axes(stage.axes);
  return !axes.empty() && std::ranges::all_of(stage.stores, [&](const Store& store) {
    return stride_of(store.indices[0], axes.back()) == 1;
  });
}

Points::Points(const std::vector<Var>& axes, bool may_have_vectors)
    : axes_(long_axes(axes)),
      has_vectors_(may_have_vectors && !axes_.empty() && has_whole_vectors(axes_.back())) {
  for (const Var& axis : axes_) capacities_.push_back(capacity_of(axis));
  if (has_vectors_) capacities_.back() = capacities_.back() / gpu_lanes;
}

Points::VectorPoint Points::at(const Sym& position, const Var& lane) const {
  VectorPoint vector_point{{}, {count() - 1 - position}};
  // The first axis takes all that is left, so that a position beyond the count stays outside.
  std::vector<Sym> indices(axes_.size());
  Sym rest = position;
  for (int i = length(axes_) - 1; i >= 0; --i) {
    const Sym divisor = max(capacities_[i], 1);
    indices[i] = i == 0 ? rest : rest % divisor;
    rest = rest / divisor;
  }
  for (size_t i = 0; i < axes_.size(); ++i) {
    const bool is_vector = has_vectors_ && i + 1 == axes_.size();
    const Sym first = is_vector ? indices[i] * gpu_lanes : indices[i];
    vector_point.axes.emplace_back(axes_[i], is_vector ? first + lane : first);
    if (capacity_of(axes_[i]) != axes_[i].extent)
      vector_point.conditions.push_back(axes_[i].extent - 1 - first);
  }
  return vector_point;
}

Block::Block(Emitter& emitter, int threads, int64_t first_free_byte)
    : emitter(emitter),
      threads(threads),
      thread(emitter.variable_for(emitter.code.argument(KernelArgument::thread), threads)),
      first_free_byte_(first_free_byte) {}

void Block::barrier() {
  emitter.code.effect({.code = Code::barrier});
  emitter.code.forget_loads();
}

Reg Block::holds(const std::vector<Sym>& conditions) {
  Reg all = Reg::none;
  for (const Sym& condition : conditions) {
    if (never_negative(condition)) continue;
    const Reg own = emitter.holds(condition);
    all = all == Reg::none ? own : emitter.code.apply(Op::bit_and, {all, own});
  }
  return all;
}

void Block::where(const std::vector<Sym>& conditions, const std::function<void()>& body) {
  if (conditions.empty()) {
    body();
    return;
  }
  emitter.where(conditions[0], [&] { where({conditions.begin() + 1, conditions.end()}, body); });
}

void Block::share_out(const Points& points, int workers,
                      const std::function<void(const Substitution&)>& body) {
  emitter.where(workers - 1 - Sym(thread), [&] {
    emitter.loop(ceil_div(points.count(), workers), [&](const Sym& turn) {
      const Points::VectorPoint vector_point = points.at(turn * workers + thread, emitter.lane);
      where(vector_point.conditions, [&] { body(vector_point.axes); });
    });
  });
}

int Block::temporary(int64_t first_byte) {
  LoopBuilder& code = emitter.code;
  emitter.place(next_buffer_, code.offset(code.argument(KernelArgument::shared),
                                          code.integer(first_free_byte_ + first_byte), 1));
  return next_buffer_--;
}

Reg Block::read(int buffer, DType dtype, const Sym& offset) {
  return Point(emitter, {}).value(load(buffer, dtype, {offset}));
}

void Block::write(int buffer, DType dtype, const Sym& offset, Reg value) {
  Point(emitter, {}, {}, value).finish({.stores = {{buffer, {offset}, accumulator(dtype)}}});
}

}  // namespace strop
