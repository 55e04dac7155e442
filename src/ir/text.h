#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

// The text form of a graph, one statement to a line. '#' starts a comment.
//
//   size s0 "batch" from 1 to 64 hint 8
//   check 32 - s0 "at most 32 rows"
//   %0 = input 0 "x" float32[s0, 3] order [0, 1]
//   %1 = weight 0 "w" float32[3, 4]
//   %2 = constant float32[4] {1, 2, 3, 4}
//   %3 = contract float32[s0, 4] add over [3] = mul(%0[i0, r0], %1[r0, i1])
//   %4 = map "relu" float32[s0, 4] = max(add(%3[i0, i1], %2[i1]), float32(0))
//   output "y" %4 order [0, 1]
//
// A subexpression that is used twice is named where it first appears, as in `mul($0 = neg(%0[i0]), $0)`.
// A load with lookups lists each with its limit: `%1[d0, i1]{%0[i0] < 100}`.

namespace strop {

std::string to_string(const Graph& graph);
std::string to_string(const Scalar& x);
/// Expressions that share their named subexpressions.
std::vector<std::string> to_strings(const std::vector<Scalar>& expressions);

std::string_view name_of(NodeKind kind);

/// Parses and verifies. An error gives the line.
Graph parse_graph(std::string_view text);

}  // namespace strop
