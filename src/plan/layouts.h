#pragma once

#include "kernel/group.h"

namespace strop {

/// Gives every tensor of the groups its usual layout. Inputs and outputs have the one that the graph states.
///
/// If `free`, a contraction's result has its column innermost, since tiles are vectors along it, and any
/// other result follows what its stage reads. That makes a convolutional network channels-last from its
/// first layer on, with no conversion. Otherwise results are row-major.
/// An output that has no order gets one.
void assign_layouts(Graph& graph, std::vector<Group>& groups, bool free);

/// Opens to choice the layouts of tensors that contractions read and write, and of those that follow from
/// them. Only groups of one stage and of fixed sizes, outside loops, take part.
void find_channels(std::vector<Group>& groups);

/// The nodes of each group that would have to gather its rows, as an instance norm after a convolution
/// would. They are faster as kernels of their own, whose vectors run across the rows.
std::set<int> nodes_with_strided_rows(const std::vector<Group>& groups);

}  // namespace strop
