#include "ops/window.h"

#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// A window on its way over a padded tensor. The spatial axes are the last ones.
class Sliding {
 public:
  Sliding(std::string_view op, Value x, const Window& window, const Scalar& fill)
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

  /// x's, with a position of the window for each spatial index.
  const Shape& shape() const { return shape_; }

  Scalar operator()(Index index, const Index& tap) const {
    for (int i = 0; i < length(window_.size); ++i) {
      index[first_ + i] = index[first_ + i] * window_.stride[i] + tap[i] * window_.dilation[i];
    }
    return padded_(index);
  }

 private:
  const Window& window_;
  int first_;
  Shape shape_;
  Value padded_;
};

Value pool(std::string_view op, Op combine, Value x, const Window& window) {
  const Sliding sliding(op, x, window, identity_of(combine, x.dtype()));
  return reduce(*x.graph, combine, sliding.shape(), window.size, sliding);
}

Scalar as_float(const Sym& count) { return strop::cast(index_value(count), DType::float32); }

}  // namespace

Value convolution(Value x, Value weight, std::optional<Value> bias, Window window, int64_t groups) {
  Graph& graph = *x.graph;
  require_float("convolution", x);
  const std::string complaint =
      fmt::format("convolution: input {} does not suit weights {} in {} groups", graph.describe(x.shape()),
                  graph.describe(weight.shape()), groups);
  require(x.rank() >= 3 && weight.rank() == x.rank() && groups >= 1, "{}", complaint);
  const Sym inputs = weight.size(1);
  const Sym outputs = weight.size(0) / groups;
  unify(graph, x.size(1), inputs * groups, complaint);
  unify(graph, weight.size(0), outputs * groups, complaint);

  window.size.assign(weight.shape().begin() + 2, weight.shape().end());
  const Sliding sliding("convolution", x, window, literal(x.dtype(), 0.0));
  Shape shape = sliding.shape();
  shape[1] = weight.size(0);
  Shape grouped = shape;  // with an axis for the group, so that every access is affine
  if (groups > 1) {
    grouped[1] = outputs;
    grouped.insert(grouped.begin() + 1, groups);
  }
  Shape reduced = window.size;
  reduced.push_back(inputs);  // last, because channels will be contiguous

  const Value sums = contract(graph, grouped, reduced, [&](Index i, const Index& r) {
    const Sym group = groups > 1 ? i[1] : 0;
    if (groups > 1) i.erase(i.begin() + 1);
    Index tap{group * outputs + i[1], r.back()};
    tap.insert(tap.end(), r.begin(), r.end() - 1);
    i[1] = group * inputs + r.back();
    return sliding(i, r) * weight(tap);
  });
  const Value result = reshape(sums, shape);
  return bias ? result + per_channel(*bias, x.rank()) : result;
}

Value max_pool(Value x, const Window& window) { return pool("max_pool", Op::max, x, window); }

Value average_pool(Value x, const Window& window, Divisor divisor) {
  require_float("average_pool", x);
  const Value sums = pool("average_pool", Op::add, x, window);
  const int first = x.rank() - length(window.size);
  return map(*x.graph, sums.shape(), [&](const Index& i) {
    Sym count = 1;
    for (int n = 0; n < length(window.size); ++n) {
      require<Unsupported>(window.dilation[n] == 1, "average_pool is not implemented with dilation");
      const bool padding = divisor == Divisor::with_padding;
      const Sym start = i[first + n] * window.stride[n] - window.pad_before[n];
      const Sym stop = min(start + window.size[n], x.size(first + n) + (padding ? window.pad_after[n] : 0));
      count = count * (stop - (padding ? start : max(start, 0)));
    }
    return sums(i) / as_float(count);
  });
}

Value adaptive_average_pool(Value x, const Shape& sizes) {
  require_float("adaptive_average_pool", x);
  const int first = x.rank() - length(sizes);
  require(first >= 0, "adaptive_average_pool: shape {} has too few axes", x.graph->describe(x.shape()));
  Shape shape = x.shape();
  Shape widest;
  for (int axis = first; axis < x.rank(); ++axis) {
    shape[axis] = sizes[axis - first];
    widest.push_back(x.size(axis) / shape[axis] + min(x.size(axis) % shape[axis], 2));
  }
  const auto start = [&](const Index& i, int axis) { return i[axis] * x.size(axis) / shape[axis]; };
  const auto width = [&](const Index& i, int axis) {
    return ceil_div((i[axis] + 1) * x.size(axis), shape[axis]) - start(i, axis);
  };
  const Value sums = reduce(*x.graph, Op::add, shape, widest, [&](const Index& i, const Index& r) {
    Index source = i;
    std::vector<Sym> inside;
    for (int axis = first; axis < x.rank(); ++axis) {
      source[axis] = start(i, axis) + r[axis - first];
      inside.push_back(width(i, axis) - 1 - r[axis - first]);
    }
    return when(inside, x(source), literal(x.dtype(), 0.0));
  });
  return map(*x.graph, shape, [&](const Index& i) {
    Sym count = 1;
    for (int axis = first; axis < x.rank(); ++axis) count = count * width(i, axis);
    return sums(i) / as_float(count);
  });
}

}  // namespace strop::ops
