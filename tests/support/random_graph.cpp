#include "support/random_graph.h"

#include "kernel/tiles.h"
#include "ops/butterflies.h"
#include "ops/ops.h"

namespace strop::test {
namespace {

using namespace ops;

constexpr int64_t most_elements = 2500;

class GraphMaker {
 public:
  explicit GraphMaker(Random& random) : random_(random) {}

  Graph make() {
    Shape shape;
    const int rank = random_.pick<int>({1, 2, 3, 3, 4, 4, 4});
    for (int axis = 0; axis < rank; ++axis) {
      const bool is_wide = axis == (rank == 4 ? 1 : rank - 1);
      const int size = is_wide ? width() : random_.between(1, axis == 0 && rank > 2 ? 2 : 9);
      shape.push_back(!is_wide && random_.one_in(4)
                          ? graph_.add_size("n", random_.one_in(3) ? 0 : (size > 2 ? 3 : 1), 12, size)
                          : size);
    }
    Value x = input(DType::float32, shape);
    for (int steps = random_.between(1, 6); steps > 0; --steps) {
      earlier_.push_back(x);
      const Value next = step(x);
      if (hint_of(product(next.shape())) <= most_elements && next.rank() > 0) x = next;
    }
    add_output(x);
    if (random_.one_in(3)) add_output(random_.pick(earlier_));
    if (random_.one_in(8)) {  // outputs that follow from each other, in one order
      const Value first = x * partner(x);
      for (const Value y : {first, first - x}) graph_.outputs.push_back({"y", y.id, order(x.rank(), false)});
    }
    return std::move(graph_);
  }

 private:
  int width() { return random_.pick<int>({1, 3, 8, 16, 17, 20, 32, 37}); }
  int axis_of(Value x) { return random_.between(0, x.rank() - 1); }

  std::vector<int> order(int rank, bool shuffled) {
    std::vector<int> axes = first_integers(rank);
    for (int i = 1; i < rank && shuffled; ++i) std::swap(axes[i], axes[random_.between(0, i)]);
    return axes;
  }

  Value input(DType dtype, const Shape& shape) {
    return {&graph_, graph_.add_input("x", dtype, shape, order(length(shape), random_.one_in(3)))};
  }

  void add_output(Value x) { graph_.outputs.push_back({"y", x.id, order(x.rank(), random_.one_in(3))}); }

  /// A weight where the shape allows, mostly.
  Value operand(const Shape& shape) {
    if (!product(shape).is_constant() || random_.one_in(5)) return input(DType::float32, shape);
    return {&graph_, graph_.add_weight("w", DType::float32, shape)};
  }

  Value partner(Value x) {
    for (const Value other : earlier_) {
      if (other.shape() == x.shape() && random_.one_in(2)) return other;
    }
    Shape shape(x.shape().begin() + random_.between(0, x.rank()), x.shape().end());
    for (Sym& size : shape) size = random_.one_in(3) ? 1 : size;
    return operand(shape);
  }

  Value step(Value x) {
    if (x.rank() == 4 && !random_.one_in(2)) return random_.one_in(4) ? pool(x) : convolve(x);
    switch (random_.between(0, 9)) {
      case 0: return elementwise(x);
      case 1: return reduce_some(x);
      case 2: return multiply(x);
      case 3: return x.rank() > 1 && random_.one_in(2) ? attend(x) : look_up(x);
      case 6: return in_order(x);
      case 7: return update(x);
      case 8: return random_.one_in(4) ? butterflies(x) : join(x);
      case 9: return x.rank() == 3 ? repeat(x) : resample(x);
      default: return random_.one_in(8) ? chain_of_views(x) : move(x);
    }
  }

  /// Long enough for its indices to outgrow what a kernel takes.
  Value chain_of_views(Value x) {
    for (int steps = random_.between(10, 60); steps > 0; --steps) {
      const int axis = axis_of(x);
      Shape shape = x.shape();
      std::swap(shape[axis], shape[axis_of(x)]);
      switch (random_.between(0, 5)) {
        case 0: x = flip(x, {axis}); break;
        case 1: x = slice(x, axis, never_negative(x.size(axis) - 5) ? 1 : 0, INT64_MAX, 1); break;
        case 2:
        case 3: x = reshape(x, shape); break;
        default: x = transpose(x, axis, axis_of(x));
      }
    }
    return x;
  }

  Value elementwise(Value x) {
    switch (random_.between(0, 10)) {
      case 0: return relu(x + partner(x));
      case 1: return x * partner(x);
      case 2: return gelu(x, random_.one_in(2) ? "none" : "tanh");
      case 3: return pointwise(Op::min, {silu(x), partner(x)});
      case 4: return where(input(DType::boolean, {x.size(-1)}), x, partner(x));
      case 5: return x + cast(input(DType::int32, x.shape()), DType::float32);
      case 6: return pointwise(Op::log, {x * x + 1});
      case 7: return x - cast(range(graph_, 0, x.size(-1), 1), DType::float32) * 0.1;
      case 8: return pointwise(Op::sin, {x}) + function("atan2", {x, exp(partner(x))});
      case 9:
        return x +
               cast(input(random_.pick<DType>({DType::uint8, DType::int16, DType::float16, DType::bfloat16}),
                          x.shape()),
                    DType::float32);
      default: return cast(pointwise(Op::tanh, {cast(x, DType::float64)}), DType::float32);
    }
  }

  Value reduce_some(Value x) {
    const KeepDims keep = random_.one_in(2) ? KeepDims::yes : KeepDims::no;
    const int axis = random_.one_in(2) ? -1 : axis_of(x);
    switch (random_.between(0, 5)) {
      case 5: {  // siblings
        const std::vector<int64_t> axes{axis, axis_of(x)};
        const Value sum = reduce(Op::add, x, axes, KeepDims::yes);
        return x * 0.1 * (reduce(Op::add, x * x, axes, KeepDims::yes) - sum) + sum;
      }
      case 0: return mean(x, {axis, axis_of(x)}, keep);
      case 1: return x - reduce(random_.pick<Op>({Op::min, Op::max}), x, {axis}, KeepDims::yes);
      case 2: return softmax(x, axis, MaskedRow::nan);
      case 3: return log_softmax(x, axis);
      default: return layer_norm(x, axis, operand({x.size(-1)}), std::nullopt, 0.1);
    }
  }

  Value multiply(Value x) {
    if (x.rank() > 1 && random_.one_in(4)) return matmul(x, transpose(x, -1, -2)) * 0.2;
    if (x.rank() > 1 && random_.one_in(4)) return matmul(operand({width(), x.size(-2)}), x) * 0.3;
    return multiply_by_weights(x);
  }

  Value multiply_by_weights(Value x) {
    const Sym columns = random_.pick<int>({1, 5, 16, 33, 48, 70});
    const Value y = linear(x, operand({columns, x.size(-1)}), operand({columns})) * 0.3;
    return random_.one_in(2) ? elementwise(y) : y;
  }

  Value attend(Value x) {
    AttentionOptions options{.causal = random_.one_in(3)};
    if (random_.one_in(2))
      options.mask = input(DType::boolean, {random_.one_in(2) ? x.size(-2) : 1, x.size(-2)});
    return attention(x, input(DType::float32, x.shape()), random_.one_in(2) ? x : sigmoid(x), options);
  }

  Value look_up(Value x) {
    const int axis = axis_of(x);
    if (!never_negative(x.size(axis) - 2)) return x;
    if (random_.one_in(2))
      return take_along(x, axis, -input(DType::int64, x.shape()), Negative::counts_from_end);
    return take(x, axis, {input(DType::int32, {width()})}, Negative::is_error);
  }

  /// Keys are inputs, since a rounding in computed ones could swap two.
  Value in_order(Value x) {
    const int axis = axis_of(x);
    if (random_.one_in(2)) return scan(random_.pick<Op>({Op::add, Op::max, Op::log_add_exp}), x, axis);
    const Value keys = input(random_.one_in(2) ? DType::int32 : DType::float32, x.shape());
    if (random_.one_in(4) && never_negative(x.size(axis) - 1))
      return take_along(x, axis, extreme_position(Op::max, keys, axis, KeepDims::yes), Negative::is_error);
    const Sym count = random_.one_in(2) ? x.size(axis) : min(x.size(axis), random_.between(1, 5));
    const Direction direction = random_.one_in(2) ? Direction::ascending : Direction::descending;
    return take_along(x, axis, sorted_positions(keys, axis, count, direction), Negative::is_error);
  }

  Value update(Value x) {
    const int axis = axis_of(x);
    if (!never_negative(x.size(axis) - 2)) return x;
    if (random_.one_in(4)) return with_slice(x, -slice(x, axis, 1, INT64_MAX, 2), axis, 1, 2);
    const Selection places =
        random_.one_in(2)
            ? indexed_along(x, axis, -input(DType::int64, x.shape()), Negative::counts_from_end)
            : indexed(x, axis, {input(DType::int32, {random_.between(1, 5)})}, Negative::is_error);
    const Value values = random_.one_in(2) ? operand(places.shape) : sigmoid(gather(places));
    return scatter(places, random_.pick<Op>({Op::select, Op::add, Op::max}), values);
  }

  /// An axis chooses among values that share their loads.
  Value butterflies(Value x) {
    const int axis = axis_of(x);
    const Value rows = move_axis(x, axis, -1);
    const std::optional<Complex> spectrum = transform_by_butterflies({rows, relu(rows)}, 1);
    if (!spectrum) return stack({x * x, x + 1}, axis);
    return to_pairs(*spectrum) * (1 / std::sqrt(hint_of(x.size(axis))));
  }

  /// Results of kernels, which write straight into the concatenation.
  Value join(Value x) {
    const bool is_image = x.rank() == 4;
    const auto branch = [&] {
      if (!is_image) return multiply_by_weights(x);
      return x.size(1).is_constant() && x.size(1).constant() <= 40 && has_pixels(x)
                 ? relu(convolution(x, operand({width(), x.size(1), 3, 3}) * 0.2, std::nullopt,
                                    {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1))
                 : softmax(x, 1, MaskedRow::nan);
    };
    const int axis = is_image ? 1 : -1;
    const Value first = earlier_.emplace_back(branch());
    const Value inner = concat({first, random_.one_in(2) ? x : branch()}, axis);
    return random_.one_in(2) ? inner : concat({random_.one_in(2) ? first : branch(), inner}, axis);
  }

  Value repeat(Value x) {
    const Cell cell = random_.pick<Cell>({Cell::tanh, Cell::gru, Cell::lstm});
    const int hidden = random_.pick<int>({1, 5, 16});
    const int rows = hidden * (cell == Cell::tanh ? 1 : (cell == Cell::gru ? 3 : 4));
    std::vector<Value> states{operand({1, x.size(1), hidden})};
    if (cell == Cell::lstm)
      states.push_back(random_.one_in(2) ? states[0] : expand(number_like(x, 0), states[0].shape()));
    const CellWeights weights{operand({rows, x.size(2)}) * 0.3, operand({rows, hidden}) * 0.3,
                              operand({rows})};
    const Recurrence result = recur(cell, x, states, weights, random_.one_in(2));
    return random_.one_in(3) ? result.states.back() : result.outputs;
  }

  Value resample(Value x) {
    const int axis = axis_of(x);
    if (!never_negative(x.size(axis) - 1)) return x;
    if (random_.one_in(2))
      return resize_smooth(x, axis, {random_.between(1, 20)},
                           random_.one_in(2) ? Filter::linear : Filter::cubic);
    Shape counts(x.rank());
    counts[axis] = min(x.size(axis) - 1, random_.between(1, 3));
    return pad(x, counts, counts, random_.one_in(2) ? Border::reflect : Border::repeat);
  }

  Value move(Value x) {
    const int axis = axis_of(x);
    Shape shape = x.shape();
    switch (random_.between(0, 5)) {
      case 0: return transpose(x, axis, axis_of(x));
      case 1:
        if (axis == 0) return unsqueeze(x, {axis_of(x)});
        shape[axis - 1] = shape[axis - 1] * shape[axis];
        shape.erase(shape.begin() + axis);
        return reshape(x, shape);
      case 2:
        if (shape[axis] % 2 != 0) return slice(x, axis, -1, INT64_MIN, -1);
        shape[axis] = shape[axis] / 2;
        shape.insert(shape.begin() + axis + random_.between(0, 1), 2);
        return reshape(x, shape);
      case 3:
        return slice(x, axis, never_negative(shape[axis] - 2) ? 1 : 0, INT64_MAX, random_.between(1, 3));
      case 4: return concat({x, slice(relu(x), axis, 0, 1, 1), -x}, axis);
      default: {
        Shape counts(x.rank());
        counts[axis] = random_.between(1, 17);
        return pad(x, counts, random_.one_in(2) ? counts : Shape(x.rank()),
                   literal(DType::float32, random_.between(0, 1)));
      }
    }
  }

  static bool has_pixels(Value x) { return never_negative(min(x.size(2), x.size(3)) - 1); }

  /// One that fits any size that x can have.
  Window window(Value x, bool plain_3x3) {
    Window result;
    for (int axis = 2; axis < 4; ++axis) {
      const int size = plain_3x3 ? 3 : random_.between(1, 4);
      const int dilation = plain_3x3 || !random_.one_in(4) ? 1 : 2;
      const int reach = (size - 1) * dilation + 1;
      const int padding = never_negative(x.size(axis) - reach) ? random_.between(0, reach / 2) : reach / 2;
      result.size.emplace_back(size);
      result.dilation.emplace_back(dilation);
      result.stride.emplace_back(plain_3x3 ? 1 : random_.between(1, 2));
      result.pad_before.emplace_back(padding);
      result.pad_after.emplace_back(padding);
    }
    return result;
  }

  Value convolve(Value x) {
    if (!x.size(1).is_constant() || x.size(1).constant() > 40 || !has_pixels(x)) return x;
    const int64_t channels = x.size(1).constant();
    const Window taps = window(x, random_.one_in(2));
    const auto groups = random_.pick<int64_t>({1, 1, 1, 1, channels, channels % 2 == 0 ? 2 : 1});
    if (random_.one_in(6)) {
      const Shape sizes{x.size(2) * taps.stride[0], x.size(3) * taps.stride[1]};
      return transposed_convolution(
          x, operand({channels, random_.pick<int>({1, 3, 17}), taps.size[0], taps.size[1]}) * 0.2,
          std::nullopt, taps, groups, sizes);
    }
    const Sym outputs = groups == 1 ? width() : groups * random_.between(1, groups == channels ? 2 : 9);
    if (random_.one_in(5)) {
      Shape places = Sliding("convolution", x, taps, literal(DType::float32, 0.0)).shape();
      places[1] = outputs;
      return convolution_weight_gradient(x, input(DType::float32, places) * 0.2,
                                         {outputs, channels / groups, taps.size[0], taps.size[1]}, taps,
                                         groups);
    }
    Value y = convolution(x, operand({outputs, channels / groups, taps.size[0], taps.size[1]}) * 0.2,
                          random_.one_in(2) ? std::optional(operand({outputs})) : std::nullopt, taps, groups);
    if (random_.one_in(2))
      y = batch_norm(y, operand({outputs}), operand({outputs}), operand({outputs}), exp(operand({outputs})),
                     0.1);
    return random_.one_in(2) ? elementwise(y) : y;
  }

  Value pool(Value x) {
    if (!has_pixels(x)) return x;
    Window taps = window(x, false);
    if (taps.dilation != Shape{1, 1})
      return adaptive_average_pool(x, {random_.between(1, 4), random_.between(1, 4)});
    taps.ceil_mode = random_.one_in(3);
    if (random_.one_in(2)) return max_pool(x, taps);
    return average_pool(x, taps, random_.one_in(2) ? Divisor::with_padding : Divisor::without_padding);
  }

  Random& random_;
  Graph graph_;
  std::vector<Value> earlier_;
};

/// These give a schedule sizes that no knob has.
struct OddSizes {
  int block(int most) const { return random.one_in(3) ? 0 : random.between(1, most); }
  int flag() const { return random.between(0, 1); }
  int block_threads() const { return random.pick<int>({1, 6, 32, 48, 64}); }

  void choose_tile(auto& s) const {
    s.tile_vectors = random.between(1, 4);
    s.tile_rows = random.between(1, std::min(most_tile_rows(s.tile_vectors, target), 8));
    s.row_block = block(20);
    s.unroll = random.pick<int>({1, 2, 4});
  }
  void choose_blocking(GemmBlocking& s) const {
    choose_tile(s);
    s.panel_block = block(2);
    s.depth_block = block(40);
    s.panels_first = flag();
    s.prefetch_weights = flag();
  }

  void operator()(LoopsSchedule& s) const {
    s.grain = block(300);
    s.tile_rows = block(5);
    s.tile_vectors = block(2);
    s.vector_axis = random.between(0, 2);
    s.split = block(4);
  }
  void operator()(RowsSchedule& s) const {
    choose_tile(s);
    s.row_step = block(9);
  }
  template <std::derived_from<GemmBlocking> Own>
  void operator()(Own& s) const {
    choose_blocking(s);
    if constexpr (std::is_same_v<Own, WinogradSchedule>) {
      s.shared_transform = flag();
    } else {
      s.depth_parts = block(3);
      s.prefetch_results = flag();
    }
  }
  void operator()(GpuLoopsSchedule& s) const { s = {block_threads(), random.between(1, 600)}; }
  void operator()(GpuRowsSchedule& s) const { s = {block_threads(), random.between(1, 9)}; }
  template <std::derived_from<GpuTile> Own>
  void operator()(Own& s) const {
    if constexpr (std::is_same_v<Own, GpuDirectSchedule>) s.depth_parts = random.between(0, 3);
    if (s.tensor_cores != 0) return;
    s.thread_rows = random.between(1, 5);
    s.threads_down = random.between(1, 6);
    s.threads_across = random.between(1, 5);
    s.depth_block = 4 * random.between(1, 3);
    s.threads_deep = random.between(1, 4);
  }

  Random& random;
  const Target& target;
};

Schedule random_schedule(Random& random, const Task& task, const Setting& setting) {
  const Schedule sampled = Space(task.work, setting, Breadth::wide).sample(random.engine);
  EXPECT_TRUE(applies(sampled, task.work, setting)) << to_string(sampled);
  if (random.one_in(3)) return sampled;
  Schedule odd = sampled;
  std::visit(OddSizes{random, setting.target}, odd.algorithm);
  return !setting.target.gpu || applies(odd, task.work, setting) ? odd : sampled;
}

}  // namespace

Graph random_graph(Random& random) { return GraphMaker(random).make(); }

TileFusion random_fusion(Random& random) {
  return {random.pick<int>({0, 1, 1, 1, 2, 3}), random.pick<int>({0, 0, 1, 2}), random.between(1, 4),
          random.pick<int>({0, 0, 0, 1, 4, 8})};
}

Choice random_choice(Random& random, const Fused& model, const Task& task) {
  const Group& group = model.groups[task.groups[0]];
  const Setting setting = setting_for(group, model.setting);
  const auto layout = [&] {
    return random.pick<int>({usual_layout, usual_layout, channels_first, channels_last, 4, 8, 16, 32});
  };
  Choice choice{random_schedule(random, task, setting)};
  // Pipelines need the usual layouts throughout, so a model has one or the other.
  if (model.graph.nodes.size() % 2 == 0 || setting.target.gpu) {
    choice.schedule.layouts = {layout(), layout()};
  } else {
    choice.schedule.fusion = random_fusion(random);
  }
  for (int64_t range = 1; range <= 16 && range_at(group, {}) != 0; range *= 4) {
    const Schedule schedule = random_schedule(random, task, setting);
    if (pack_alike(schedule, choice.schedule, task.work)) choice.by_range[range] = schedule;
  }
  return choice;
}

}  // namespace strop::test
