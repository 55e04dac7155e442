#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/draft.h"

// A functional ATen graph arrives as JSON, which `python/strop/_torch/describe.py` writes and documents.

namespace strop::aten {

/// A node that cannot be imported, and why.
struct Refusal {
  std::string node;
  std::string op;
  std::string reason;
};

/// Throws Unsupported, naming every operator that it cannot take.
Draft import_graph(std::string_view json);

/// The nodes that `import_graph` cannot take, each judged alone.
std::vector<Refusal> find_refusals(std::string_view json);

/// The operators that have a translation, such as "aten.relu.default".
std::vector<std::string> operator_names();

}  // namespace strop::aten
