#include "import/aten/table.h"
#include "ops/assertion.h"

namespace strop::aten {
namespace {

using namespace ops;

/// As PyTorch numbers them.
enum Mode : uint8_t { summed, averaged, greatest };

/// The ids of an embedding bag, sorted into `count` bags. Whatever belongs to none goes to a spare one.
struct Bags {
  Bags(const Call& c, Sym bags) : Bags(c, std::move(bags), cast(c.tensor("offsets"), DType::int64)) {}
  Bags(const Call& c, Sym bags, Value offsets)
      : count(std::move(bags)),
        ids(cast(c.tensor("indices"), DType::int64)),
        owners(insertion_position(offsets, counting(ids, ids.size(0)), Side::right) + -1),
        places(where(equal(ids, c.operand("padding_idx", DType::int64)), whole(ids, count), owners)) {}

  /// Over each bag's ids, whose `rows` these are. The spare bag is included.
  Value combined(Op combine, Value rows) const {
    const Value start = full(*rows.graph, {count + 1, rows.size(1)}, identity_of(combine, rows.dtype()));
    return scatter(indexed(start, 0, {places}, Negative::is_error), combine, rows);
  }

  /// For each id, the row of its bag, or zeros.
  Value spread(Value rows) const {
    return take(pad(rows, {0, 0}, {1, 0}, literal(rows.dtype(), 0.0)), 0, {places}, Negative::is_error);
  }

  Value without_spare(Value rows) const { return slice(rows, 0, 0, count, 1); }

  Sym count;
  Value ids;
  Value owners;  ///< the bag that each id lies in
  Value places;  ///< the same, but the spare bag for an id that is padding
};

Value rows_of(const Call& c, const Bags& bags) {
  return widen(take(c.tensor("weight"), 0, {bags.ids}, Negative::is_error));
}

Value weighted(const Call& c, Value rows) {
  return c.has("per_sample_weights") ? rows * unsqueeze(c.wide("per_sample_weights"), {1}) : rows;
}

Value averaged_by(Value totals, Value sizes) {
  return totals / cast(maximum(sizes, number_like(sizes, 1)), totals.dtype());
}

/// Whether they start at 0, never fall, and end within the ids.
Value are_offsets(Value offsets, const Sym& ids) {
  const Value limits =
      where(equal(counting(offsets, offsets.size(0)), 0), whole(offsets, 0), whole(offsets, ids));
  return less_equal(whole(offsets, 0), offsets) & equal(scan(Op::max, offsets, 0), offsets) &
         less_equal(offsets, limits);
}

/// The bags, each id's bag, their sizes, and the first id that has each maximum.
Values embedding_bag(const Call& c) {
  const Value offsets = cast(c.tensor("offsets"), DType::int64);
  const Bags bags(c, c.result.shape.at(0),
                  checked(offsets, are_offsets(offsets, c.tensor("indices").size(0))));
  const int64_t mode = c.integer("mode");
  const Value rows = weighted(c, rows_of(c, bags));
  const Value entries = unsqueeze(counting(rows, rows.size(0)), {1});
  const Value sizes =
      bags.without_spare(bags.combined(Op::add, expand(number_like(entries, 1), entries.shape())));
  Value result = bags.without_spare(bags.combined(mode == greatest ? Op::max : Op::add, rows));
  Value sources = squeeze(sizes, {1});
  if (mode == averaged) result = averaged_by(result, sizes);
  if (mode == greatest) {
    const Value none = whole(rows, rows.size(0));
    const Value wins = equal(rows, bags.spread(result)) | is_nan(rows);
    const Value first = minimum(bags.without_spare(bags.combined(Op::min, where(wins, entries, none))), none);
    sources = take(pad(bags.ids, {0}, {1}, index_value(0)), 0, {first}, Negative::is_error);
    result = where(cast(sizes, DType::boolean), result, 0);
  }
  const DType index = c.promoted("indices", "offsets");
  return std::vector{result, cast(bags.owners, index), cast(squeeze(sizes, {1}), index),
                     cast(sources, index)};
}

Value gradient_by_table(const Call& c) {
  require<Unsupported>(!c.flag("sparse") && !c.flag("scale_grad_by_freq"),
                       "sparse gradients, and those that are scaled by frequency, are not implemented");
  const Value gradient = c.wide("grad");
  const Bags bags(c, gradient.size(0));
  const int64_t mode = c.integer("mode");
  const Value zeros = expand(number_like(gradient, 0), c.result.shape);
  const Value sizes = unsqueeze(c.tensor("bag_size"), {1});
  if (mode == greatest) {
    return scatter(indexed_along(zeros, 0, c.tensor("maximum_indices"), Negative::is_error), Op::add,
                   where(cast(sizes, DType::boolean), gradient, 0));
  }
  return scatter(indexed(zeros, 0, {bags.ids}, Negative::is_error), Op::add,
                 weighted(c, bags.spread(mode == averaged ? averaged_by(gradient, sizes) : gradient)));
}

}  // namespace

void add_bags(Table& t) {
  add(t, {"_embedding_bag.default", "_embedding_bag_forward_only.default"}, embedding_bag);
  add(t, {"_embedding_bag_backward.default"}, gradient_by_table);
  add(t, {"_embedding_bag_per_sample_weights_backward.default"}, [](const Call& c) {
    const Bags bags(c, c.tensor("grad").size(0));
    return reduce(Op::add, bags.spread(c.wide("grad")) * rows_of(c, bags), {1}, KeepDims::no);
  });
}

}  // namespace strop::aten
