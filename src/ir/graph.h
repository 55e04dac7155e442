#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "ir/scalar.h"

namespace strop {

constexpr int most_axes = 64;  // as in PyTorch and NumPy

/// The order matters: kinds from `view` on have a body, and those from `reduce` to `scatter` combine.
enum class NodeKind : uint8_t {
  input,
  weight,    ///< its values arrive when the program is prepared
  constant,  ///< its values are in the graph
  carried,   ///< within a loop, a state as the step finds it
  view,      ///< a map whose body is one load
  map,       ///< result[i...] = body
  reduce,    ///< result[i...] = the body combined over r...
  contract,  ///< a reduce that sums products of two float32 or int32 values: matmul and convolution
  scan,      ///< result[i..., n] = the body combined over the last axis, up to n
  sort,      ///< result[i..., n] = the r at which the integer body is n-th least; equal ones keep their order
  /// The body is update[index...]{lookups}(base, value). First result[i...] = base, and then for each r... in
  /// turn result[index...] is combined with the value, or replaced by it if `combine` is select.
  scatter,
  /// A map that joins whole nodes along one axis. They are computed in its memory, so it has no kernel.
  concat,
  /// The body is iterate[step](initial, carried, next): three nodes with one row each, and a size that counts
  /// the steps. Row 0 is `initial`. In each step `carried` is row `step`, and `next` becomes row `step + 1`.
  /// Loop nodes with the same step advance together, and all come before any reader of theirs.
  loop,
};

/// One tensor. A body's loads name earlier nodes by their position, and index them by the variables
/// i0, i1, ... over `shape` and r0, r1, ... over `reduced`.
struct Node {
  NodeKind kind = NodeKind::map;
  DType dtype = DType::float32;
  Shape shape{};
  Shape reduced{};
  Op combine = Op::add;  ///< add, mul, min, max or log_add_exp
  Scalar body{};
  std::string name{};  ///< of an input or weight; otherwise the model's operator that made the node
  /// Which input, weight or carried node it is. On any other, it keeps equal nodes from being merged.
  int number = 0;
  std::vector<int> order{};      ///< of an input: its axes in memory, outermost first
  std::vector<Number> values{};  ///< of a constant, row-major
  bool lasts = false;            ///< of a weight: its memory outlives the program, which need not copy it
  bool is_mostly_int7 = false;   ///< of an int8 weight: few pairs of its values would saturate vpmaddubsw
  bool is_row_major = false;     ///< of a map: it is stored, with its axes in their own order
  /// Of a contraction: unless it is 0, its schedule may round both factors to blocks of at most this many
  /// int16, which is 256 or less.
  int int16_block = 0;
  /// For people: the model's operators that a computed node stands for, in order.
  std::vector<std::string> layers{};

  int rank() const { return length(shape); }
  bool is_map() const { return kind == NodeKind::view || kind == NodeKind::map; }
  /// Whether `combine` and `reduced` mean anything.
  bool combines() const { return kind >= NodeKind::reduce && kind <= NodeKind::scatter; }
  bool is_reduction() const { return kind == NodeKind::reduce || kind == NodeKind::contract; }
};

inline bool can_contract(DType dtype) { return dtype == DType::float32 || dtype == DType::int32; }

/// Those of `first`, and then the others of `second`.
std::vector<std::string> merged_layers(std::vector<std::string> first,
                                       const std::vector<std::string>& second);

struct Output {
  std::string name;
  int node = 0;
  std::vector<int> order;  ///< its axes in memory, outermost first; empty to let the compiler choose
};

struct Size {
  Var variable;
  std::string name;
};

/// A condition on the sizes that could not be proved, and is tested on each call: margin ≥ 0.
struct Check {
  Sym margin;
  std::string message;
};

/// A pure computation, with its nodes in order of dependence.
struct Graph {
  std::deque<Node> nodes;
  std::vector<Output> outputs;
  std::vector<Size> sizes;
  std::vector<Check> checks;
  int input_count = 0;
  int weight_count = 0;
  int segment = 0;     ///< its number, if it is one of several that a model was cut into
  std::string origin;  ///< the name that `add` gives to nodes that have none

  /// Appends a node and returns its position. Its body decides its type, whether a map is a view, and whether
  /// a contraction is only a reduce. One with an empty axis becomes a map. Inputs and weights keep their
  /// numbers.
  int add(Node node);
  int add_input(std::string name, DType dtype, Shape shape, std::vector<int> order);
  int add_weight(std::string name, DType dtype, Shape shape);
  /// A new symbolic size, or just the number if `min` is `max`.
  Sym add_size(std::string name, int64_t min, int64_t max, int64_t hint);

  /// Requires margin ≥ 0: throws now if it never holds, and on a call if it does not hold then.
  void expect(const Sym& margin, const std::string& message);

  /// With the sizes' own names.
  std::string describe(const Sym& e) const;
  std::string describe(const Shape& shape) const;
};

/// Whether any of them depends on a symbolic size.
inline bool uses_sizes(const std::vector<Sym>& expressions) { return uses_kind(expressions, VarKind::size); }

/// The numbers of the symbolic sizes in them, or in the extents of their variables.
std::set<int> sizes_in(const std::vector<Sym>& expressions);
std::set<int> sizes_in(const Node& node);

/// Variables 0, 1, ... of `kind`, with these extents.
std::vector<Var> variables(VarKind kind, const Shape& extents);
inline std::vector<Var> axes_of(const Node& node) { return variables(VarKind::axis, node.shape); }
inline std::vector<Var> reduce_axes_of(const Node& node) { return variables(VarKind::reduce, node.reduced); }
inline std::vector<Sym> as_indices(const std::vector<Var>& axes) { return {axes.begin(), axes.end()}; }
Shape extents_of(const std::vector<Var>& axes);
/// Puts `values[n]` for `axes[n]`.
Substitution pair_up(const std::vector<Var>& axes, const std::vector<Sym>& values);

/// The value that a reduction starts from.
Scalar identity_of(Op combine, DType dtype);

/// Equal for nodes that compute the same from the same nodes.
Digest content_of(const Node& node);

/// For each node, the distinct nodes that load it, in order.
std::vector<std::vector<int>> users_of(const Graph& graph);
bool is_output(const Graph& graph, int node);

/// For each node, whether each call must write it to a given place: it is an output, or part of a concat or
/// loop.
std::vector<bool> pinned_nodes(const Graph& graph);

/// For each node, whether it follows from the weights alone, and so can be computed before the first call.
/// A computed node that is pinned does not count, since each call must write it.
std::vector<bool> constant_nodes(const Graph& graph);

/// The same of one expression or node, given the answer for each node that it loads. Pins are not considered.
bool is_constant(const Scalar& x, const std::vector<bool>& constants);
bool is_constant(const Node& node, const std::vector<bool>& constants);

}  // namespace strop
