#include "ops/heads.h"

#include "ops/indexing.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {

Value split_heads(Value x, const Sym& heads) {
  require(x.rank() == 3, "shape {} is not [batch, time, width]", x.graph->describe(x.shape()));
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Value merge_heads(Value x) {
  return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Value repeat_heads(Value x, const Sym& heads) {
  if (x.size(-3) == heads) return x;
  const int axis = x.rank() - 3;
  const Sym group = heads / x.size(axis);
  Shape shape = x.shape();
  shape[axis] = unify(*x.graph, heads, group * x.size(axis),
                      "attention: the query's heads are not a multiple of the key's");
  return map(*x.graph, shape, [&](Index i) {
    i[axis] = i[axis] / group;
    return x(i);
  });
}

Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved) {
  const Sym& pairs = cosines.size(-1);
  x.graph->expect(x.size(-1) - 2 * pairs, "rotary embedding: there are more angles than pairs");
  const Value a = interleaved ? slice(x, -1, 0, 2 * pairs, 2) : slice(x, -1, 0, pairs, 1);
  const Value b = interleaved ? slice(x, -1, 1, 2 * pairs, 2) : slice(x, -1, pairs, 2 * pairs, 1);
  Shape shape = x.shape();
  shape.back() = 2 * pairs;
  const Value rotated =
      reshape(stack({a * cosines - b * sines, a * sines + b * cosines}, interleaved ? -1 : -2), shape);
  return shape == x.shape() ? rotated : concat({rotated, slice(x, -1, 2 * pairs, INT64_MAX, 1)}, -1);
}

Value within_window(Value offset, const Sym& queries, const Sym& keys, int64_t before, int64_t after) {
  const Value places =
      reshape(offset, {product(offset.shape()), 1, 1, 1}) + unsqueeze(counting(offset, queries), {1});
  const Value ahead = counting(offset, keys) - places;
  const auto at_most = [&](Value distance, int64_t bound) {
    return bound < 0 ? full(*offset.graph, {}, literal(DType::boolean, 1.0))
                     : less_equal(distance, whole(offset, bound));
  };
  return at_most(-ahead, before) & at_most(ahead, after);
}

}  // namespace strop::ops
