#pragma once

#include <map>

#include "kernel/group.h"

// Which tensors can share memory because one only updates the other.

namespace strop {

/// If the group is a scatter that starts from a plain copy, and reads that tensor for nothing else, its
/// number.
std::optional<int> copied_base(const Group& group);

struct InPlace {
  /// For a computed node that only a scatter goes on with, the last node of that chain. It holds them all.
  std::map<int, int> successors;
  /// For each output, the inputs whose memory it may be written into.
  std::vector<std::vector<int>> may_replace;
};

InPlace find_in_place(const Graph& graph, const std::vector<Group>& groups);

}  // namespace strop
