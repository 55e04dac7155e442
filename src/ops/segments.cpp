#include "ops/segments.h"

namespace strop::ops {

/// Its body has the form that `segment_length` in `kernel/access.h` finds.
Value reduce_segments(Op combine, const Segments& segments, const Sym& total, const Shape& others,
                      const std::function<Scalar(const Scalar&, const Index&)>& term) {
  Shape shape = others;
  shape.insert(shape.begin(), segments.starts.size(0));
  return reduce(*segments.starts.graph, combine, shape, {total}, [&](const Index& i, const Index& r) {
    const Scalar step = index_value(r[0]);
    const Scalar position = apply(Op::min, {segments.starts({i[0]}) + step, index_value(total - 1)});
    const Scalar value = term(position, {i.begin() + 1, i.end()});
    return apply(Op::select, {apply(Op::less, {step, segments.lengths({i[0]})}), value,
                              identity_of(combine, value->dtype)});
  });
}

}  // namespace strop::ops
