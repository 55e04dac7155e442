#pragma once

#include <nanobind/stl/vector.h>

#include "common.h"
#include "driver/compile.h"

namespace strop {

inline std::vector<const void*> pointers_at(const std::vector<uintptr_t>& addresses) {
  std::vector<const void*> pointers;
  pointers.reserve(addresses.size());
  for (const uintptr_t address : addresses) pointers.push_back(pointer_at(address));
  return pointers;
}

/// An imported model that has not been compiled yet.
struct Model {
  Graph graph;

  std::vector<const Node*> inputs() const {
    std::vector<const Node*> nodes(graph.input_count);
    for (const Node& node : graph.nodes) {
      if (node.kind == NodeKind::input) nodes[node.number] = &node;
    }
    return nodes;
  }

  /// Name, element type, typical shape and memory order.
  nb::list describe_inputs() const {
    nb::list list;
    for (const Node* node : inputs()) {
      std::vector<int64_t> shape;
      for (const Sym& size : node->shape) shape.push_back(hint_of(size));
      list.append(nb::make_tuple(node->name, name_of(node->dtype), shape, node->order));
    }
    return list;
  }
};

/// Views of a list of (address, shape), in storage that is reused so that a call allocates nothing.
/// Python has checked the element types.
class Views {
 public:
  std::span<const TensorView> read(const nb::list& tensors, const Plan& plan) {
    return read_as(tensors, [&](size_t i) { return plan.inputs.at(i).dtype; });
  }

  std::span<const TensorView> read(const nb::list& tensors, const Model& model) {
    const std::vector<const Node*> inputs = model.inputs();
    return read_as(tensors, [&](size_t i) { return inputs.at(i)->dtype; });
  }

 private:
  template <class TypeOf>
  std::span<const TensorView> read_as(const nb::list& tensors, TypeOf type_of) {
    views_.resize(tensors.size());
    shapes_.resize(std::max(shapes_.size(), tensors.size()));
    for (size_t i = 0; i < tensors.size(); ++i) {
      const nb::object tensor = tensors[i];
      const auto shape = nb::borrow<nb::tuple>(tensor[1]);
      shapes_[i].clear();
      for (const nb::handle size : shape) shapes_[i].push_back(nb::cast<int64_t>(size));
      views_[i] = {pointer_at(nb::cast<uintptr_t>(tensor[0])), type_of(i), shapes_[i]};
    }
    return views_;
  }

  std::vector<TensorView> views_;
  std::vector<std::vector<int64_t>> shapes_;
};

}  // namespace strop
