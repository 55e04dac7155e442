#include "ir/interpret.h"

#include <map>

#include "base/error.h"
#include "ir/arithmetic.h"
#include "ir/loops.h"

namespace strop {
namespace {

/// Calls `body` with `point` at each position of `shape`, in row-major order.
template <class Body>
void for_each_point(const std::vector<int64_t>& shape, std::vector<int64_t>& point, Body body) {
  point.assign(shape.size(), 0);
  if (std::ranges::any_of(shape, [](int64_t size) { return size <= 0; })) return;
  for (int axis = 0; axis >= 0;) {
    body();
    for (axis = length(shape) - 1; axis >= 0 && ++point[axis] == shape[axis]; --axis) point[axis] = 0;
  }
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, std::vector<int64_t> sizes) : graph_(graph), sizes_(std::move(sizes)) {}

  int64_t index(const Sym& e, const std::vector<int64_t>& lookups = {}) const {
    return evaluate(e, [&](const Var& variable) {
      switch (variable.kind) {
        case VarKind::size: return sizes_.at(variable.id);
        case VarKind::axis: return point_.at(variable.id);
        case VarKind::reduce: return reduce_point_.at(variable.id);
        default: return lookups.at(variable.id);
      }
    });
  }

  /// An input, weight or loop node gets only its type and shape here.
  Array run(const Node& node) {
    Array result{node.dtype, concrete(node.shape), node.values};
    if (!node.body || node.kind == NodeKind::loop) return result;
    if (node.kind == NodeKind::sort) return sort(node, std::move(result));
    if (node.kind == NodeKind::scatter) return scatter(node, std::move(result));
    const std::vector<int64_t> reduced = concrete(node.reduced);
    const Number identity = identity_of(node.combine, node.dtype)->value;
    for_each_point(result.shape, point_, [&] {
      Number total = node.kind == NodeKind::scan && point_.back() > 0 ? result.values.back() : identity;
      for_each_point(reduced, reduce_point_, [&] {
        const Number value = at_this_point(node.body);
        total = node.combines() ? compute(node.combine, node.dtype, {total, value, {}}) : value;
      });
      result.values.push_back(total);
    });
    return result;
  }

  /// Fills the nodes of the loop that `step` counts.
  void repeat(int step, const std::vector<int>& steps) {
    const std::vector<int> loops = loops_with_step(graph_, step);
    const auto advance = [&](int LoopParts::* row) {
      std::vector<Array> rows;
      for (const int loop : loops) rows.push_back(arrays.at(parts_of_loop(graph_.nodes[loop]).*row));
      for (size_t i = 0; i < loops.size(); ++i) {
        std::ranges::copy(rows[i].values, std::back_inserter(arrays.at(loops[i]).values));
        arrays[parts_of_loop(graph_.nodes[loops[i]]).carried] = rows[i];
      }
    };
    advance(&LoopParts::initial);
    for (sizes_[step] = 0; sizes_[step] < arrays.at(loops[0]).shape[0] - 1; ++sizes_[step]) {
      for (int id = 0; id < length(steps); ++id) {
        if (steps[id] == step && graph_.nodes[id].body) arrays[id] = run(graph_.nodes[id]);
      }
      advance(&LoopParts::next);
    }
  }

  std::map<int, Array> arrays;  // by node

 private:
  Number at_this_point(const Scalar& x) {
    computed_.clear();
    return scalar(x);
  }

  Array sort(const Node& node, Array result) {
    std::vector<int64_t> rows = result.shape;
    rows.back() = 1;
    for_each_point(rows, point_, [&] {
      std::vector<std::pair<int64_t, int64_t>> keys;
      for_each_point(concrete(node.reduced), reduce_point_,
                     [&] { keys.emplace_back(at_this_point(node.body).integer, reduce_point_[0]); });
      std::ranges::sort(keys);
      for (int64_t n = 0; n < result.shape.back(); ++n)
        result.values.push_back({.integer = keys.at(n).second});
    });
    return result;
  }

  Array scatter(const Node& node, Array result) {
    const Scalar& base = base_of_update(node.body);
    for_each_point(result.shape, point_, [&] { result.values.push_back(at_this_point(base)); });
    for_each_point(concrete(node.reduced), reduce_point_, [&] {
      const Number value = at_this_point(node.body->operands.back());
      Number& element = result.values.at(position_of(node.body, node.shape));
      element = node.combine == Op::select ? value : compute(node.combine, node.dtype, {element, value, {}});
    });
    return result;
  }

  std::vector<int64_t> concrete(const Shape& shape) const {
    std::vector<int64_t> sizes;
    for (const Sym& size : shape) sizes.push_back(index(size));
    return sizes;
  }

  int64_t position_of(const Scalar& access, const Shape& shape) {
    std::vector<int64_t> lookups;
    for (size_t i = 0; i < access->limits.size(); ++i) {
      const int64_t value = lookups.emplace_back(scalar(access->operands[i]).integer);
      require<InputError>(value >= 0 && value < index(access->limits[i]), "index out of range");
    }
    int64_t position = 0;
    for (size_t axis = 0; axis < access->indices.size(); ++axis) {
      const int64_t at = index(access->indices[axis], lookups);
      const int64_t size = index(shape[axis]);
      require(at >= 0 && at < size, "a load leaves axis {} of %{}", axis, access->tensor);
      position = position * size + at;
    }
    return position;
  }

  Number element(const Scalar& access) {
    const Node& source = graph_.nodes[access->tensor];
    const int64_t position = position_of(access, source.shape);
    return (source.kind == NodeKind::constant ? source.values : arrays.at(access->tensor).values)
        .at(position);
  }

  Number scalar(const Scalar& x) {
    switch (x->op) {
      case Op::literal: return x->value;
      case Op::index: return {.integer = index(x->indices[0])};
      case Op::load: return element(x);
      case Op::cast: return convert(scalar(x->operands[0]), x->operands[0]->dtype, x->dtype);
      case Op::when: {
        const bool inside = std::ranges::all_of(x->indices, [&](const Sym& e) { return index(e) >= 0; });
        return scalar(x->operands[inside ? 0 : 1]);
      }
      default: break;
    }
    if (const auto found = computed_.find(x->digest); found != computed_.end()) return found->second;
    std::array<Number, 3> operands;
    for (size_t i = 0; i < x->operands.size(); ++i) operands.at(i) = scalar(x->operands[i]);
    if (x->op == Op::call) return {.real = compute(function_of(x), operands[0].real, operands[1].real)};
    return computed_[x->digest] = compute(x->op, x->operands.back()->dtype, operands);
  }

  const Graph& graph_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> point_;
  std::vector<int64_t> reduce_point_;
  std::map<Digest, Number> computed_;  // at the current point
};

/// Reads each symbolic size off an input that has it for an axis.
std::vector<int64_t> sizes_from(const Graph& graph, const std::vector<Array>& inputs) {
  std::vector<int64_t> sizes(graph.sizes.size());
  for (const Node& node : graph.nodes) {
    for (int axis = 0; node.kind == NodeKind::input && axis < node.rank(); ++axis) {
      const Atom* atom = node.shape[axis].as_atom();
      if (atom == nullptr || atom->kind != Atom::Kind::variable) continue;
      sizes.at(atom->variable.id) = inputs.at(node.number).shape.at(axis);
    }
  }
  return sizes;
}

}  // namespace

std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs,
                             const std::vector<Array>& weights) {
  Interpreter interpreter(graph, sizes_from(graph, inputs));
  for (const Check& check : graph.checks) {
    require<InputError>(interpreter.index(check.margin) >= 0, "{}", check.message);
  }
  const std::vector<int> steps = steps_of(graph);
  for (int id = 0; id < length(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (steps[id] != in_no_loop) continue;
    Array& array = interpreter.arrays[id] = interpreter.run(node);
    if (node.kind == NodeKind::loop && loops_with_step(graph, parts_of_loop(node).step).back() == id) {
      interpreter.repeat(parts_of_loop(node).step, steps);
    }
    if (node.kind != NodeKind::input && node.kind != NodeKind::weight) continue;
    const Array& given = (node.kind == NodeKind::input ? inputs : weights).at(node.number);
    require<InputError>(given.dtype == array.dtype && given.shape == array.shape,
                        "'{}' has the wrong type or shape", node.name);
    array = given;
  }
  std::vector<Array> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) outputs.push_back(interpreter.arrays.at(output.node));
  return outputs;
}

std::vector<Number> interpret_constant(const Graph& graph, const Node& node) {
  return Interpreter(graph, {}).run(node).values;
}

}  // namespace strop
