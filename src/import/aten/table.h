#pragma once

#include "import/aten/call.h"

// One row for each ATen operator: its arguments, turned into a call of the operator library.

namespace strop::aten {

/// Gives the leading results of an operator. If the graph uses a later one, the operator is refused. A result
/// may be float32 where a half type is expected, and have one axis where none is.
using Translation = std::function<ops::Values(const Call&)>;

/// By name with overload. The namespace comes first, unless it is "aten".
using Table = std::map<std::string, Translation, std::less<>>;

inline void add(Table& table, std::initializer_list<std::string> names, const Translation& translation) {
  for (const std::string& name : names) table.emplace(name, translation);
}

void add_pointwise(Table& t);
void add_creation(Table& t);
void add_movement(Table& t);
void add_indexing(Table& t);
void add_bags(Table& t);
void add_reductions(Table& t);
void add_windows(Table& t);
void add_layers(Table& t);
void add_quantization(Table& t);
void add_counted(Table& t);
void add_caches(Table& t);
void add_control(Table& t);
void add_vision(Table& t);
void add_linalg(Table& t);

}  // namespace strop::aten
