#pragma once

#include "base/target.h"
#include "kernel/group.h"
#include "kernel/schedule.h"

// A group states each tensor's usual layout. A schedule may ask for others, for those that have channels.

namespace strop {

/// `layout`, or the usual one where it would change nothing or does not fit the tensor.
int effective_layout(const GroupTensor& tensor, int layout);

/// Whether the tensor follows a schedule's `reads`, and not its `writes`.
bool follows_reads(const Group& group, int tensor);

/// The pair, with the usual layout for a side on which it changes no tensor.
LayoutPair effective_layouts(const Group& group, const LayoutPair& layouts);

/// The distinct pairs that are worth considering, the usual one first.
std::vector<LayoutPair> layout_pairs(const Group& group, const Target& target);

/// The group as the schedule lays it out. Loops that cross blocks of channels are cut at them.
Group laid_out(Group group, const Schedule& schedule);

/// The `origin` of the groups that `conversion_of` makes.
constexpr std::string_view conversion_origin = "layout conversion";

/// A copy from tensor 0 to tensor 1, both like `tensor` but in memory of their own.
Group conversion_of(const GroupTensor& tensor);
Schedule conversion_schedule(const LayoutPair& layouts);

}  // namespace strop
