#pragma once

#include <optional>

#include "base/target.h"
#include "ir/graph.h"

// What the passes that change a contraction's types are written with. Expressions are over the contraction's
// own axes.

namespace strop {

/// Whether expressions follow from the weights alone, in a graph that is still growing. Unlike
/// `known_before_run(graph)` it cannot tell which nodes will be pinned, and counts those too.
class Known {
 public:
  bool operator()(const Graph& graph, const Scalar& x);

 private:
  std::vector<bool> nodes_;
};

/// Whether it is a view, or pads with zeros.
bool only_moves(const Node& node);

/// What a factor reads, through any views and padding with zeros.
struct Source {
  Scalar element;               ///< a load
  std::vector<Sym> conditions;  ///< of the padding
};

/// Nothing if the factor computes anything, or the chain is too long.
std::optional<Source> source_of(const Graph& graph, const Scalar& factor);

/// The factor with another node of the same shape for its source, and padded with `fill`.
Scalar redirected(Graph& graph, const Scalar& factor, int source, const Scalar& fill);

/// A constant factor with the maps that make its elements written out, so that none of them is stored.
Scalar written_out(const Graph& graph, const Scalar& factor);

/// The body of a map at the indices of a load from it.
Scalar body_at(const Graph& graph, const Scalar& access);

/// Whether the factor has an axis that the other lacks, as a depthwise filter has not.
bool has_own_axis(const Node& contraction, const Scalar& factor, const Scalar& other);

/// Whether its bytes are multiplied sooner if the weights have seven bits. With 3×3 taps, Winograd on int16
/// gains more.
bool gains_from_int7(const Node& contraction, const Target& target);

/// Adds a node of just the elements that the data of a matmul reads, with the summed axis last, and returns
/// the load of it.
Scalar add_rows(Graph& graph, const Node& matmul, const Scalar& data);

/// Adds `node`, of extent 1 along the axes that its body does not use, and returns the load of it.
Scalar add_along_used_axes(Graph& graph, Node node);

/// `x`, which is over the axes of `reader`, as a load of a node of its own. If `x` is constant, it is then
/// computed once and not on each call. A literal or a load stays as it is.
Scalar hoisted(Graph& graph, const Node& reader, const Scalar& x);

}  // namespace strop
