#include "ops/patches.h"

#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {

Value to_patches(Value x, const Window& window) {
  const Sliding sliding("unfold", x, window, literal(x.dtype(), 0.0));
  const int spatial = length(window.size);
  Shape shape = sliding.shape();
  shape.insert(shape.begin() + 2, window.size.begin(), window.size.end());
  const Value all = map(*x.graph, shape, [&](Index i) {
    const Index tap(i.begin() + 2, i.begin() + 2 + spatial);
    i.erase(i.begin() + 2, i.begin() + 2 + spatial);
    return sliding(i, tap);
  });
  return reshape(
      all, {x.size(0), x.size(1) * product(window.size), product({shape.end() - spatial, shape.end()})});
}

/// Each element gathers its taps. Those of one phase, which is their position modulo the stride, have the
/// same.
Value from_patches(Value patches, const Shape& sizes, const Window& window) {
  Graph& graph = *patches.graph;
  const int spatial = length(sizes);
  Shape whole{patches.size(0), patches.size(1) / product(window.size)};  // [batch, channel, tap..., place...]
  Shape phased = whole;  // [batch, channel, phase..., step...]
  Shape shape = whole;
  Shape covering;
  whole.insert(whole.end(), window.size.begin(), window.size.end());
  phased.insert(phased.end(), window.stride.begin(), window.stride.end());
  for (int n = 0; n < spatial; ++n) {
    const Sym reach = (window.size[n] - 1) * window.dilation[n];
    const Sym padded = sizes[n] + window.pad_before[n];
    whole.push_back((padded + window.pad_after[n] - reach - 1) / window.stride[n] + 1);
    phased.push_back(ceil_div(padded, window.stride[n]));
    covering.push_back(window.stride[n] == 1 ? window.size[n] : reach / window.stride[n] + 1);
    shape.push_back(sizes[n]);
    if (window.stride[n] == 1) phased.back() = sizes[n];
  }
  unify(graph, patches.size(2), product({whole.end() - spatial, whole.end()}),
        "the columns do not cover the image");
  const Value taps = widen(reshape(patches, whole));
  const auto start = [&](int n) { return window.stride[n] == 1 ? window.pad_before[n] : 0; };
  const Value sums = reduce(graph, Op::add, phased, covering, [&](Index i, const Index& r) {
    std::vector<Sym> exists;
    for (int n = 0; n < spatial; ++n) {
      Sym& tap = i[2 + n];
      Sym& place = i[2 + spatial + n];
      const Sym steps = window.stride[n] == 1 ? r[n] * window.dilation[n] : r[n];
      const Sym reach = tap + steps * window.stride[n];
      tap = reach / window.dilation[n];
      place = place + start(n) - steps;
      exists.insert(exists.end(), {window.size[n] - 1 - tap, -(reach % window.dilation[n]), place,
                                   whole[2 + spatial + n] - 1 - place});
    }
    return when(exists, taps(i), literal(taps.dtype(), 0.0));
  });
  const Value images = map(graph, shape, [&](Index i) {
    for (int n = 0; n < spatial; ++n) {
      const Sym position = i[2 + n] + window.pad_before[n] - start(n);
      i[2 + n] = position % window.stride[n];
      i.push_back(position / window.stride[n]);
    }
    return sums(i);
  });
  return cast(images, patches.dtype());
}

}  // namespace strop::ops
