#include "ir/interpret.h"

#include <map>

#include "base/error.h"
#include "ir/arithmetic.h"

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

  Array run(const Node& node) {
    Array result{node.dtype, concrete(node.shape), node.values};
    if (!node.body) return result;
    const std::vector<int64_t> reduced = concrete(node.reduced);
    const Number identity = identity_of(node.combine, node.dtype)->value;
    for_each_point(result.shape, point_, [&] {
      Number total = identity;
      for_each_point(reduced, reduce_point_, [&] {
        computed_.clear();
        const Number value = scalar(node.body);
        total = node.is_reduction() ? compute(node.combine, node.dtype, {total, value, {}}) : value;
      });
      result.values.push_back(total);
    });
    return result;
  }

  std::map<int, Array> arrays;

 private:
  std::vector<int64_t> concrete(const Shape& shape) const {
    std::vector<int64_t> sizes;
    for (const Sym& size : shape) sizes.push_back(index(size));
    return sizes;
  }

  Number element(const Scalar& access) {
    std::vector<int64_t> lookups;
    for (size_t i = 0; i < access->operands.size(); ++i) {
      const int64_t value = lookups.emplace_back(scalar(access->operands[i]).integer);
      require<InputError>(value >= 0 && value < index(access->limits[i]), "index out of range");
    }
    const Node& source = graph_.nodes[access->tensor];
    int64_t position = 0;
    for (size_t axis = 0; axis < access->indices.size(); ++axis) {
      const int64_t at = index(access->indices[axis], lookups);
      const int64_t size = index(source.shape[axis]);
      require(at >= 0 && at < size, "a load leaves axis {} of %{}", axis, access->tensor);
      position = position * size + at;
    }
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
    return computed_[x->digest] = compute(x->op, x->operands.back()->dtype, operands);
  }

  const Graph& graph_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> point_;
  std::vector<int64_t> reduce_point_;
  std::map<Digest, Number> computed_;  // at the current point
};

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
  for (int id = 0; id < length(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    Array& array = interpreter.arrays[id] = interpreter.run(node);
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
