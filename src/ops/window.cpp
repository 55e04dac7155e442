#include "ops/window.h"

#include "ops/shape.h"

namespace strop::ops {

Sliding::Sliding(std::string_view op, Value x, const Window& window, const Scalar& fill)
    : window_(window), first_(x.rank() - length(window.size)), shape_(x.shape()) {
  Graph& graph = *x.graph;
  for (const Shape* list : {&window.stride, &window.dilation, &window.pad_before, &window.pad_after}) {
    require(first_ >= 1 && list->size() == window.size.size(),
            "{}: a window of {} axes does not suit shape {}", op, window.size.size(),
            graph.describe(x.shape()));
  }
  Shape before(x.rank());
  Shape after(x.rank());
  for (int i = 0; i < length(window.size); ++i) {
    graph.expect(min(min(window.size[i], window.stride[i]), window.dilation[i]) - 1,
                 fmt::format("{}: sizes, strides and dilations must be positive", op));
    const int axis = first_ + i;
    const Sym reach = (window.size[i] - 1) * window.dilation[i] + 1;
    const Sym front = x.size(axis) + window.pad_before[i];
    const Sym slack = front + window.pad_after[i] - reach;
    const Sym steps = window.ceil_mode
                          ? min(ceil_div(slack, window.stride[i]), (front - 1) / window.stride[i])
                          : slack / window.stride[i];
    graph.expect(steps,
                 fmt::format("{}: shape {} is smaller than the window", op, graph.describe(x.shape())));
    shape_[axis] = steps + 1;
    before[axis] = window.pad_before[i];
    after[axis] = window.ceil_mode ? steps * window.stride[i] + reach - front : window.pad_after[i];
  }
  padded_ = pad(x, before, after, fill);
}

Index Sliding::in_padded(Index index, const Index& tap) const {
  for (int i = 0; i < length(window_.size); ++i) {
    index[first_ + i] = index[first_ + i] * window_.stride[i] + tap[i] * window_.dilation[i];
  }
  return index;
}

Index Sliding::source(const Index& index, const Index& tap) const {
  Index result = in_padded(index, tap);
  for (int i = 0; i < length(window_.size); ++i)
    result[first_ + i] = result[first_ + i] - window_.pad_before[i];
  return result;
}

}  // namespace strop::ops
