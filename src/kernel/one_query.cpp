#include "kernel/one_query.h"

#include <map>
#include <numeric>

#include "ir/bounds.h"
#include "kernel/in_place_panels.h"
#include "kernel/tiles.h"

// A step of decoding does little but read the cache. So the queries that share their keys, which are a group
// of heads or the beams of one prompt, become the rows of one product. Where that leaves threads without
// work, the keys are cut into parts:
//
//   1. each part's scores
//   2. the softmax, which each work item repeats, and its part's sum of values
//   3. the sum of the parts

namespace strop {
namespace {

/// A part has a multiple of this many keys, which the width of every panel divides.
constexpr int64_t keys_of_a_page = 64;
constexpr int tallest_query_tile = 4;

/// How many values of `axis` in a row read the same elements of `factor`.
Sym run_length(const Scalar& factor, const Var& axis) {
  if (!uses(factor, axis)) return axis.extent;
  for (const Sym& index : unwidened(factor)->indices) {
    const Atom* atom = index.as_atom();
    if (atom != nullptr && atom->kind == Atom::Kind::divide && atom->left == axis &&
        axis.extent % atom->right == 0)
      return atom->right;
  }
  return 1;
}

class OneQuery {
 public:
  /// `scores` is the number of that stage. The last one sums the values.
  OneQuery(KernelBuilder& builder, int scores) : builder_(builder), group_(builder.group), scores_(scores) {
    const std::vector<Var>& axes = group_.stages.back().axes;
    const std::array factors{group_.stages[scores].term->operands[1], group_.stages.back().term->operands[1]};
    Shape runs;
    for (const Var& axis : std::span(axes).first(axes.size() - 2)) {
      const Sym run = run_length(factors[0], axis);
      const Var outer = builder.local(axis.extent / run);
      const Var inner = builder.local(run);
      const auto is_shared = [&](const Scalar& b) {
        return !uses(substitute(b, {{axis, outer * run + inner}}), inner);
      };
      runs.push_back(std::ranges::all_of(factors, is_shared) ? run : 1);
      outer_.push_back(builder.local(axis.extent / runs.back()));
      outer_.back().kind = VarKind::work_item;
    }
    row_ = builder.local(product(runs));
    const std::vector<Sym> places = unflatten(row_, runs);
    for (size_t i = 0; i < runs.size(); ++i) point_.emplace_back(axes[i], outer_[i] * runs[i] + places[i]);
    point_.emplace_back(axes.end()[-2], 0);
  }

  /// Nothing if no tile can read the stage's B operand in place.
  std::optional<Tiling> tiling(const Stage& product) const {
    const auto rows = static_cast<int>(std::min<int64_t>(range_of(row_.extent).max, tallest_query_tile));
    const DType dtype = product.term->dtype;
    const Multiplier multiplier{.a = dtype, .b = dtype, .sum = dtype};
    for (const int vectors : {4, 2, 1}) {
      if (rows <= most_tile_rows(vectors * multiplier.registers(), builder_.target) &&
          lies_in_panels(group_, product, vectors * builder_.target.lanes)) {
        return Tiling{.rows = rows,
                      .vectors = vectors,
                      .depth_block = keys_of_a_page,
                      .unroll = 2,
                      .prefetch_weights = true,
                      .multiplier = multiplier};
      }
    }
    return std::nullopt;
  }

  void add_kernels(const Sym& runs) {
    const int64_t count = part_count();
    is_split_ = count > 1;
    std::vector<Stage> stages;
    for (const Stage& whole : group_.stages) stages.push_back(for_rows(whole));
    stages[scores_].tiling = tiling(group_.stages[scores_]);
    stages.back().tiling = tiling(group_.stages.back());
    // Keys that lie in rows meet all their queries while they are in L1.
    const auto order_axes = [&] {
      if (!stages[scores_].tiling) std::ranges::reverse(stages[scores_].axes);
    };
    if (!is_split_) {
      order_axes();
      builder_.add({.parallel = outer_, .stages = stages, .runs = runs});
      return;
    }
    Var part = builder_.local(count);
    part.kind = VarKind::work_item;
    const Sym keys = stages.back().reduced[0].extent;
    const Sym size = ceil_div(keys, count * keys_of_a_page) * keys_of_a_page;
    const Var own = builder_.local(max(min(size, keys - size * part), 0));
    Stage& scores = stages[scores_];
    scores = substitute(scores, {{scores.axes.back(), size * part + own}});
    scores.axes.back() = own;
    order_axes();

    Stage& sum = stages.back();
    const Contraction whole{.b = {}, .batch = outer_, .rows = {row_}, .column = sum.axes.back(), .depth = {}};
    const PartialSums partial = builder_.partial_sums(sum, whole, part);
    sum.term = substitute(sum.term, {{sum.reduced[0], size * part + own}});
    sum.reduced = {own};
    sum.stores = {partial.store};

    std::vector<Var> parallel = outer_;
    parallel.push_back(part);
    const auto middle = stages.begin() + scores_ + 1;
    builder_.add({.parallel = parallel, .stages = {stages.begin(), middle}, .runs = runs});
    builder_.add({.parallel = parallel, .stages = {middle, stages.end()}, .runs = runs});
    builder_.add({.parallel = outer_, .stages = {partial.finish}, .runs = runs});
  }

 private:
  /// So many that each thread gets equal work even from one sequence, or at least two work items.
  int64_t part_count() const {
    const auto reads_own = [&](const std::vector<Scalar>& loads, int before) {
      return std::ranges::any_of(loads, [&](const Scalar& access) {
        return std::ranges::any_of(std::span(group_.stages).first(before), [&](const Stage& stage) {
          return stage.stores[0].buffer == access->tensor;
        });
      });
    };
    for (const Stage& stage : std::span(group_.stages).subspan(scores_ + 1)) {
      if (reads_own(loads_in(stage), scores_)) return 1;
    }
    if (reads_own(loads_in(group_.stages.back().stores[0].value), length(group_.stages))) return 1;
    const int64_t threads = builder_.target.threads;
    const int64_t groups = std::max<int64_t>(range_of(product(extents_of(outer_))).min, 1);
    return std::min(threads / std::gcd(threads, groups), ceil_div(2 * threads, groups));
  }

  bool is_shared(int tensor) const { return is_split_ && tensor == group_.stages[scores_].stores[0].buffer; }

  Sym pitch(int tensor) const {
    const Sym& width = group_.tensors[tensor].shape.back();
    return width == 1 ? 1 : ceil_div(width, keys_of_a_page) * keys_of_a_page;
  }

  int buffer_of(int tensor) {
    if (group_.tensors[tensor].role != GroupTensor::Role::internal) return tensor;
    const auto [entry, is_new] = buffers_.try_emplace(tensor);
    if (is_new) {
      const Sym copies = is_shared(tensor) ? product(extents_of(outer_)) : 1;
      entry->second = builder_.add_buffer(is_shared(tensor) ? Storage::shared : Storage::scratch,
                                          copies * row_.extent * pitch(tensor), group_.tensors[tensor].dtype);
    }
    return entry->second;
  }

  Stage for_rows(const Stage& whole) {
    const auto offset = [&](int number, const std::vector<Sym>& indices) {
      const GroupTensor& tensor = group_.tensors[number];
      if (tensor.role != GroupTensor::Role::internal) return offset_in(tensor, indices);
      const Sym copy = is_shared(number) ? flatten(as_indices(outer_), extents_of(outer_)) : 0;
      return (copy * row_.extent + row_) * pitch(number) + indices.back();
    };
    Stage stage = substitute(builder_.with_offsets(whole, offset), point_);
    change_expressions(
        stage, [&](const Scalar& x) { return renumber_tensors(x, [&](int id) { return buffer_of(id); }); });
    stage.stores[0].buffer = buffer_of(stage.stores[0].buffer);
    stage.axes = {row_, whole.axes.back()};
    return stage;
  }

  KernelBuilder& builder_;
  const Group& group_;
  int scores_;
  std::vector<Var> outer_;  // over the sets of queries that share their keys
  Var row_;                 // within one
  Substitution point_;
  bool is_split_ = false;
  std::map<int, int> buffers_;  // by internal tensor
};

}  // namespace

bool add_kernels_for_one_query(KernelBuilder& builder, const Sym& runs) {
  const std::vector<Stage>& stages = builder.group.stages;
  const Stage& sum = stages.back();
  if (!sum.term || sum.term->dtype < DType::float32 ||
      !lies_in_panels(builder.group, sum, builder.target.lanes))
    return false;
  const Sym& keys = sum.reduced[0].extent;
  const auto scores = std::ranges::find_if(stages, [&](const Stage& stage) {
    if (!stage.term || stage.term->op != Op::mul || stage.term->dtype != sum.term->dtype) return false;
    const Scalar key = unwidened(stage.term->operands[1]);
    return stage.combine == Op::add && stage.reduced.size() == 1 && stage.axes.back().extent == keys &&
           is_plain_load(key) && builder.group.tensors[key->tensor].role != GroupTensor::Role::internal;
  });
  if (scores >= stages.end() - 1 || never_negative(keys_of_a_page - keys)) return false;
  OneQuery(builder, static_cast<int>(scores - stages.begin())).add_kernels(runs);
  return true;
}

}  // namespace strop
