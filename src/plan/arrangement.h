#pragma once

#include "schedule/task.h"

namespace strop {

/// A model's groups in the order that they run, with a conversion wherever one finds a tensor in another
/// layout than its schedule asks for, and a pipeline wherever one takes in its producers.
struct Arrangement {
  std::vector<Group> groups;
  std::vector<Choice> choices;
  std::vector<int> served;  ///< the model's group that each one is, ends with, or converts for
};

/// The homes that must keep their usual layout: inputs, outputs, and what a group without a choice touches.
/// Any other has the layout that its first writer asks for.
std::set<int> fixed_homes(const Fused& model);

/// The layout that a schedule asks of one of the group's tensors.
int layout_asked(const Group& group, int tensor, const LayoutPair& layouts);

/// Any `choices`, one for each group, give the right result.
Arrangement arrange(const Fused& model, const std::vector<Choice>& choices);

}  // namespace strop
