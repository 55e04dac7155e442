#include "import/aten/table.h"
#include "ops/assertion.h"

namespace strop::aten {
namespace {

using namespace ops;

/// As PyTorch numbers them.
enum Mode : uint8_t { summed, averaged, greatest };

/// The ids of an embedding bag, sorted into `count` bags. Whatever belongs to none goes to a spare one.
struct Bags {
  Bags(const Call& c, Sym bags)
      : count(std::move(bags)),
        ids(cast(c.tensor("indices"), DType::int64)),
        owners(insertion_position(cast(c.tensor("offsets"), DType::int64), counting(ids, ids.size(0)),
                                  Side::right) +
               -1),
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

/// Offsets are bounds, and the last bag ends at `end`. Unless they start at 0 and never fall, the call fails.
Segments segments_between(Value offsets, const Sym& count, const Sym& end) {
  const Value bounds = pad(offsets, {0}, {1}, index_value(end));
  const Value gaps = slice(bounds, 0, 1, INT64_MAX, 1) - offsets;
  const Value starts_well = cast(counting(offsets, offsets.size(0)), DType::boolean) | equal(offsets, 0);
  const Value lengths = checked(slice(gaps, 0, 0, count, 1), starts_well & less_equal(whole(gaps, 0), gaps));
  return {slice(offsets, 0, 0, count, 1), lengths};
}

/// The bags, each id's bag, their sizes, and the first id that has each maximum.
Values embedding_bag(const Call& c) {
  const Bags bags(c, c.result.shape.at(0));
  const Sym total = bags.ids.size(0);
  const Segments segments = segments_between(cast(c.tensor("offsets"), DType::int64), bags.count, total);
  const int64_t mode = c.integer("mode");
  const Value table = c.tensor("weight");
  c.graph.expect(max(table.size(0) - 1, -total), "an empty table cannot be indexed");
  const std::optional<Value> factors = c.optional_wide("per_sample_weights");
  const auto at = [](Value vector, const Scalar& position) {
    return look_up(vector, {0}, {0}, {position}, Negative::is_error);
  };
  const auto element = [&](const Scalar& position, const Index& i) {
    const Scalar x =
        strop::widen(look_up(table, {0, i[0]}, {0}, {at(bags.ids, position)}, Negative::is_error));
    return factors ? x * at(*factors, position) : x;
  };
  const Sym padding = c.size("padding_idx");
  const bool has_padding = !never_negative(-1 - padding);
  const auto over_bags = [&](Op combine, const Shape& others, const auto& term) {
    return reduce_segments(combine, segments, total, others, [&](const Scalar& position, const Index& i) {
      const Scalar x = term(position, i);
      const Scalar is_padding = apply(Op::equal, {at(bags.ids, position), index_value(padding)});
      return has_padding ? apply(Op::select, {is_padding, identity_of(combine, x->dtype), x}) : x;
    });
  };
  const Value sizes = unsqueeze(
      has_padding ? over_bags(Op::add, {}, [](const Scalar&, const Index&) { return index_value(1); })
                  : segments.lengths,
      {1});
  Value result = over_bags(mode == greatest ? Op::max : Op::add, {table.size(1)}, element);
  Value sources = squeeze(sizes, {1});
  if (mode == averaged) result = averaged_by(result, sizes);
  if (mode == greatest) {
    const Value rows = rows_of(c, bags);
    const Value entries = unsqueeze(counting(rows, total), {1});
    const Value none = whole(rows, total);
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
