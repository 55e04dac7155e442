#pragma once

#include <map>

#include "ir/draft.h"

namespace strop {

/// The integer inputs whose values must lie in some range, by name. If an input's elements index tables
/// unchanged, as tokens do, its entry is the fewest rows of those tables. If they become an index or a size
/// only by arithmetic, the range is unknown and the entry is empty.
std::map<std::string, std::optional<int64_t>> index_inputs(const Draft& draft);

}  // namespace strop
