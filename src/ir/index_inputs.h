#pragma once

#include <map>

#include "ir/draft.h"

namespace strop {

/// The integer inputs whose values must lie in some range, by name. One whose elements index tables as they
/// are has the fewest rows of those. One that becomes an index or a size by arithmetic has nothing.
std::map<std::string, std::optional<int64_t>> index_inputs(const Draft& draft);

}  // namespace strop
