#pragma once

#include <variant>

#include "ops/value.h"
#include "runtime/flow.h"

// What a name in a model stands for, and what is known of it before the model runs.

namespace strop::control {

using ops::Value;

/// A size is empty where only a run will tell.
using OpenShape = std::vector<std::optional<Sym>>;

inline OpenShape open_shape(const Shape& shape) { return {shape.begin(), shape.end()}; }

struct Sequence {
  DType dtype = DType::float32;
  std::vector<Value> elements{};     ///< if the importer knows them, so that the sequence costs nothing
  std::optional<int> held{};         ///< otherwise its register
  std::optional<OpenShape> shape{};  ///< of a held one's elements; empty if it never has any
  bool is_ragged = false;            ///< they differ in their number of axes, and `shape` is empty
};

/// An optional value is just its content, or nothing.
using Item = std::variant<std::monostate, Value, Sequence>;

struct Items : std::vector<Item> {
  Items() = default;
  Items(Value one) : std::vector<Item>{one} {}
  Items(Sequence one) : std::vector<Item>{std::move(one)} {}
  Items(const std::vector<Value>& several) : std::vector<Item>(several.begin(), several.end()) {}
  Items(std::initializer_list<Item> several) : std::vector<Item>(several) {}
};

/// Those in [first, end).
Items part_of(const Items& items, size_t first, size_t end = SIZE_MAX);
Items operator+(Items a, const Items& b);

/// What is known of an item without its nodes.
struct Type {
  Form form = Form::nothing;
  DType dtype = DType::float32;
  std::optional<OpenShape> shape{};  ///< of a tensor, or of a sequence's elements if it can have any
  bool is_ragged = false;

  bool operator==(const Type&) const = default;
};

Value as_tensor(const Item& item);

Type type_of(const Item& item);

/// What both have in common. Empty if they differ in form or type, or are tensors that differ in rank.
std::optional<Type> merged(const Type& a, const Type& b);

/// The same for each of `a`. `b` may have more.
std::optional<std::vector<Type>> merged(std::vector<Type> a, const std::vector<Type>& b);

/// As they are seen from outside a block, whose own sizes have the numbers from `first_size` on.
std::vector<Type> types_outside(const Items& items, int first_size);

/// Throws unless it has elements, all of one rank.
OpenShape element_shape(const Sequence& sequence);

}  // namespace strop::control
