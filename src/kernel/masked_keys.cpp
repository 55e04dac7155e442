#include "kernel/masked_keys.h"

#include <map>

// A score is f(q · k) + bias, and a key is masked where its bias is far below the largest of its row. Such a
// score is not the row's maximum, and exp(score - maximum) is zero. A row whose keys are all hidden alike has
// no masked key, and so gets the model's own result, be that NaN, zeros or a mean.

namespace strop {
namespace {

/// This far below, as -inf and the lowest float32 are. A smaller offset such as -1e9 could be made up by a
/// score.
constexpr double least_gap = 1e30;

/// Reading the bias three times pays if it is this much smaller than the scores.
constexpr int64_t least_sharing = 4;

bool has_accumulator(const Scalar& x) {
  return any_part(x, [](const Scalar& part) { return part->op == Op::accumulator; });
}

/// The epilogue, with 0 for each function of the sum that holds no mask. Empty if a mask lies within a
/// function whose effect on it is not known.
Scalar bias_in(const Scalar& x) {
  if (!has_accumulator(x)) return x;
  const Scalar zero = literal(x->dtype, 0.0);
  ScalarNode node = *x;
  bool holds_mask = false;
  for (Scalar& operand : node.operands) {
    const bool is_score = has_accumulator(operand);
    operand = bias_in(operand);
    if (!operand) return {};
    holds_mask = holds_mask || (is_score && operand->op != Op::literal);
  }
  const auto is_plain = [&](int i) { return !has_accumulator(x->operands[i]); };
  switch (x->op) {
    case Op::when:
    case Op::add:
    case Op::sub:
    case Op::min:
    case Op::max: return rebuild(std::move(node));
    case Op::select: return is_plain(0) ? rebuild(std::move(node)) : Scalar();
    case Op::cast:
    case Op::mul:
    case Op::div: {
      const bool scales =
          x->op == Op::cast ? is_float(x->dtype) : is_plain(1) || (x->op == Op::mul && is_plain(0));
      if (holds_mask && scales) return rebuild(std::move(node));
      [[fallthrough]];
    }
    default: return holds_mask ? Scalar() : zero;
  }
}

/// Follows what a masked key does to the stages after the scores.
class MaskAnalysis {
 public:
  /// For each stage that can leave masked keys out, its axis over the keys. Empty unless all can that meet
  /// them.
  std::map<int, Var> key_axes(const Group& group, int scores) {
    std::map<int, Var> axes{{scores, group.stages[scores].axes.back()}};
    keys_ = axes[scores].extent;
    values_[group.stages[scores].stores[0].buffer] = Value::low;
    for (int i = scores + 1; i < length(group.stages); ++i) {
      const Stage& stage = group.stages[i];
      const Store& store = stage.stores[0];
      if (!reads_keys(stage.term) && !reads_keys(store.value)) {
        if (!stage.term && value_of(store.value) == Value::peak) values_[store.buffer] = Value::peak;
        continue;
      }
      const std::optional<Value> result = stage.term ? after_reduction(stage) : after_map(stage);
      if (!result) return {};
      values_[store.buffer] = *result;
      axes[i] = key_;
    }
    return is_keyed(group.result()) ? std::map<int, Var>() : axes;
  }

 private:
  enum class Value : uint8_t {
    any,
    peak,  ///< the largest score of the row
    low,   ///< at a masked key, far below that
    zero,  ///< at a masked key
  };

  bool is_keyed(int tensor) const { return values_.contains(tensor) && values_.at(tensor) >= Value::low; }
  bool reads_keys(const Scalar& x) const {
    return std::ranges::any_of(loads_in(x), [&](const Scalar& access) { return is_keyed(access->tensor); });
  }

  /// Whether `x` reads whole rows of keys along this axis, which then becomes the key.
  bool runs_along(const Scalar& x, const Var& axis) {
    key_ = axis;
    return axis.extent == keys_ && std::ranges::all_of(loads_in(x), [&](const Scalar& access) {
             return !is_keyed(access->tensor) || access->indices.back() == axis;
           });
  }

  std::optional<Value> after_map(const Stage& stage) {
    const Scalar& x = stage.stores[0].value;
    if (!runs_along(x, stage.axes.back()) || value_of(x) < Value::low) return std::nullopt;
    return value_of(x);
  }

  std::optional<Value> after_reduction(const Stage& stage) {
    const Scalar& epilogue = stage.stores[0].value;
    if (stage.reduced.size() != 1 || reads_keys(epilogue) || !runs_along(stage.term, stage.reduced[0]))
      return std::nullopt;
    const Value term = value_of(stage.term);
    if (stage.combine == Op::add && term == Value::zero) return Value::any;
    if (stage.combine != Op::max || term != Value::low) return std::nullopt;
    return value_of(epilogue, Value::peak) == Value::peak ? Value::peak : Value::any;
  }

  Value value_of(const Scalar& x, Value accumulator = Value::any) const {
    std::map<Digest, Value> found;
    visit(x, [&](const Scalar& part) {
      std::vector<Value> operands;
      for (const Scalar& operand : part->operands) operands.push_back(found.at(operand->digest));
      found[part->digest] = part->op == Op::accumulator ? accumulator : after(part, operands);
    });
    return found.at(x->digest);
  }

  Value after(const Scalar& x, const std::vector<Value>& of) const {
    if (!is_float(x->dtype)) return Value::any;
    switch (x->op) {
      case Op::literal: return x->value.real == 0 ? Value::zero : Value::any;
      case Op::load: return values_.contains(x->tensor) ? values_.at(x->tensor) : Value::any;
      case Op::cast: return of[0];
      case Op::exp: {
        const Scalar& exponent = x->operands[0];
        const bool vanishes = exponent->op == Op::sub && value_of(exponent->operands[0]) == Value::low &&
                              value_of(exponent->operands[1]) == Value::peak;
        return vanishes ? Value::zero : Value::any;
      }
      case Op::mul: return contains(of, Value::zero) ? Value::zero : Value::any;
      case Op::div: return of[0] == Value::zero ? Value::zero : Value::any;
      case Op::select:
        if (of[2] == Value::peak && is_minus_infinity(x->operands[0], x->operands[2])) return Value::peak;
        [[fallthrough]];
      case Op::when:
        return of.end()[-2] == Value::zero && of.back() == Value::zero ? Value::zero : Value::any;
      default: return Value::any;
    }
  }

  /// Whether the condition is x == -inf. A row that has a masked key has a larger peak.
  static bool is_minus_infinity(const Scalar& condition, const Scalar& x) {
    return condition == apply(Op::equal, {x, literal(x->dtype, -HUGE_VAL)});
  }

  Sym keys_;
  Var key_;
  std::map<int, Value> values_;  // by tensor
};

/// The panels of keys that some rows need: `count` from `first` on.
struct Panels {
  Var first;
  Var count;
};

class Narrower {
 public:
  Narrower(KernelBuilder& builder, const RowLoops& loops, const Var& key, int width)
      : builder_(builder), loops_(loops), key_(key), width_(width) {}

  /// Adds the kernel that finds each row's first key and the one after its last. `bias` has offsets.
  void add_search(const Scalar& bias, const Sym& runs) {
    std::vector<Var> axes = loops_.outer;
    axes.push_back(loops_.row);
    std::erase_if(axes, [&](const Var& axis) { return !uses(bias, axis); });
    const bool prepares = is_constant(bias, builder_.group.constants()) && !uses_sizes(extents_of(axes)) &&
                          key_.extent.is_constant();
    const int buffer = builder_.add_buffer(prepares ? Storage::packed : Storage::shared,
                                           2 * product(extents_of(axes)), DType::int32);
    const Sym offset = 2 * flatten(as_indices(axes), extents_of(axes));
    first_ = load(buffer, DType::int32, {offset});
    end_ = load(buffer, DType::int32, {offset + 1});

    const int top = builder_.add_buffer(Storage::scratch, 1, bias->dtype);
    const Scalar is_masked = apply(Op::less, {bias, load(top, bias->dtype, {0})});
    const auto whole = [](const Sym& e) { return cast(index_value(e), DType::int32); };
    const auto extreme = [&](Op combine, const Sym& own, const Sym& otherwise, const Scalar& place) {
      return Stage{.reduced = {key_},
                   .combine = combine,
                   .term = apply(Op::select, {is_masked, whole(otherwise), whole(own)}),
                   .stores = {{buffer, place->indices, accumulator(DType::int32)}}};
    };
    const Stage threshold{.reduced = {key_},
                          .combine = Op::max,
                          .term = bias,
                          .stores = {{top, {0}, accumulator(bias->dtype) - literal(bias->dtype, least_gap)}}};
    Kernel kernel{.stages = {threshold, extreme(Op::min, key_, key_.extent, first_),
                             extreme(Op::max, key_ + 1, 0, end_)}};
    const Shape extents = extents_of(axes);
    const Blocks rows = builder_.cut(product(extents), ceil_div(4 * default_grain, hint_of(key_.extent) + 1),
                                     VarKind::work_item);
    for (Stage& stage : kernel.stages)
      stage = substitute(stage, pair_up(axes, unflatten(rows.position, extents)));
    put_in_loop(kernel.stages, rows.inner);
    kernel.parallel = {rows.block};
    kernel.prepares = prepares;
    if (!prepares) kernel.runs = runs;
    builder_.add(std::move(kernel));
  }

  /// Adds the stages that join the ranges of some rows, and binds the result in `user`.
  Panels add_union(std::vector<Stage>& stages, Stage& user, const Var& inner, const Sym& position) const {
    const int buffer = builder_.add_buffer(Storage::scratch, 2, DType::int32);
    const Scalar total = accumulator(DType::int32);
    for (const int side : {0, 1}) {
      const Scalar rounded = (total - whole_number(side)) / whole_number(width_) + whole_number(side);
      stages.push_back({.reduced = {inner},
                        .combine = side == 0 ? Op::min : Op::max,
                        .term = substitute(side == 0 ? first_ : end_, {{loops_.row, position}}),
                        .stores = {{buffer, {side}, rounded}},
                        .loops = user.loops});
    }
    const Sym all = ceil_div(key_.extent, width_);
    Panels panels{builder_.local(all + 1), builder_.local(all + 1)};
    panels.count.hint = hint_of(all);
    const Scalar first = load(buffer, DType::int32, {0});
    user.bindings = {{panels.first, first}, {panels.count, load(buffer, DType::int32, {1}) - first}};
    return panels;
  }

  /// Leaves one of the stage's axes the values in these panels, of which it has `size` for each.
  void narrow(Stage& stage, const Var& axis, const Panels& panels, int64_t size) const {
    const Sym start = Sym(panels.first) * size;
    const Sym count = Sym(panels.count) * size;
    const Var part = builder_.local(axis.extent % size == 0 ? count : min(count, axis.extent - start));
    for (std::vector<Var>* axes : {&stage.axes, &stage.reduced}) std::ranges::replace(*axes, axis, part);
    stage = substitute(std::move(stage), {{axis, start + part}});
  }

 private:
  KernelBuilder& builder_;
  const RowLoops& loops_;
  Var key_;
  int64_t width_;
  Scalar first_;  // of a row's keys, as is the next
  Scalar end_;
};

/// Whether the bias can hide keys, and is cheap to search.
bool is_worth_searching(const Scalar& bias, const Stage& scores, const Group& group) {
  const auto is_own = [&](const Scalar& access) {
    return group.tensors[access->tensor].role == GroupTensor::Role::internal;
  };
  const std::vector<Scalar> loads = loads_in(bias);
  if (!is_float(bias->dtype) || !uses(bias, scores.axes.back()) || std::ranges::any_of(loads, is_own))
    return false;
  int64_t sharing = 1;
  for (const Var& axis : scores.axes) sharing *= uses(bias, axis) ? 1 : hint_of(axis.extent);
  return sharing >= least_sharing || loads.empty() || is_constant(bias, group.constants());
}

}  // namespace

std::vector<Stage> skip_masked_keys(KernelBuilder& builder, const RowLoops& loops, Kernel& kernel,
                                    std::vector<PackedMatrix>& matrices) {
  if (matrices.empty()) return {};
  const int first = matrices[0].user;
  const Stage& scores = builder.group.stages[first];
  const Var key = scores.axes.back();
  const int width = kernel.stages[first].tiling.value_or(Tiling()).vectors * builder.target.lanes;
  const Scalar bias = bias_in(scores.stores[0].value);
  if (!bias || never_negative(width - key.extent) || !never_negative(key.extent - 1) ||
      range_of(key.extent).max > largest_size || !is_worth_searching(bias, scores, builder.group))
    return {};
  const std::map<int, Var> key_axes = MaskAnalysis().key_axes(builder.group, first);
  if (key_axes.empty()) return {};

  Narrower narrower(builder, loops, key, width);
  narrower.add_search(builder.with_offsets({.term = widen(bias)}).term, kernel.runs);
  std::vector<Stage> for_work_item;
  Panels of_work_item;
  for (auto& [packing, user] : matrices) {
    if (!packing) continue;
    if (for_work_item.empty())
      of_work_item =
          narrower.add_union(for_work_item, *packing, loops.work_items.inner, loops.work_items.position);
    if (user == first) {
      narrower.narrow(*packing, Var(packing->axes[0]), of_work_item, 1);
    } else if (key_axes.contains(user)) {
      narrower.narrow(*packing, key_axes.at(user), of_work_item, width);
    }
  }
  std::vector<Stage> for_step;
  const Panels of_step =
      narrower.add_union(for_step, kernel.stages[first], loops.steps.inner, loops.position());
  for (const auto& [number, axis] : key_axes) narrower.narrow(kernel.stages[number], axis, of_step, width);
  kernel.stages.insert(kernel.stages.begin() + first, for_step.begin(), for_step.end());
  return for_work_item;
}

}  // namespace strop
