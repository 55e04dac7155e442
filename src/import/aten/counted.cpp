#include "import/aten/table.h"

// Operators whose results have a size that depends on data.

namespace strop::aten {
namespace {

using namespace ops;

Value flat(Value x) { return reshape(x, {product(x.shape())}); }

/// The slices along `dim`, or else the elements, as the rows of a matrix. `find` tells them apart.
Values distinct(const Call& c, const std::function<Unique(Value rows)>& find) {
  const Value x = c.tensor("self");
  const bool has_axis = c.has("dim");
  const Value source = has_axis ? x : flat(x);
  const int64_t axis = has_axis ? c.integer("dim") : 0;
  const Unique found = find(as_matrix(move_axis(source, axis, 0), 1));
  return std::vector{take(source, axis, {found.first}, Negative::is_error),
                     has_axis ? found.inverse : reshape(found.inverse, x.shape()), found.counts};
}

Value bincount(const Call& c) {
  const Value bins = cast(c.tensor("self"), DType::int64);
  const Value largest = reduce(Op::max, bins, {0}, KeepDims::no);
  const Sym count = c.flow.read_size(maximum(largest + 1, whole(bins, c.size("minlength"))));
  const Value zeros = full(c.graph, {count}, literal(c.result.dtype, 0.0));
  return scatter(indexed(zeros, 0, {bins}, Negative::is_error), Op::add,
                 c.has("weights") ? cast(c.tensor("weights"), c.result.dtype) : number_like(zeros, 1));
}

}  // namespace

void add_counted(Table& t) {
  add(t, {"nonzero.default"}, [](const Call& c) {
    const Value x = c.tensor("self");
    return slice(transpose(nonzero(x, c.size_reader()), 0, 1), 1, 0, x.rank(), 1);
  });
  add(t, {"masked_select.default"}, [](const Call& c) {
    const Shape shape =
        broadcast_shapes(c.graph, "masked_select", c.tensor("self").shape(), c.tensor("mask").shape());
    const Value places = true_positions(flat(expand(c.tensor("mask"), shape)), c.size_reader());
    return take(flat(expand(c.tensor("self"), shape)), 0, {places}, Negative::is_error);
  });
  // PyTorch sorts them on the processor, whatever `sorted` says.
  add(t, {"_unique2.default", "_unique.default", "unique_dim.default"}, [](const Call& c) {
    return distinct(c, [&](Value rows) {
      require<Unsupported>(can_sort_rows(rows), "slices of so many elements are not implemented");
      return unique_rows(rows, true, NaNs::distinct, c.size_reader());
    });
  });
  add(t, {"unique_consecutive.default"}, [](const Call& c) {
    return distinct(c, [&](Value rows) { return runs_of(rows, NaNs::distinct, c.size_reader()); });
  });
  add(t, {"bincount.default"}, bincount);
}

}  // namespace strop::aten
