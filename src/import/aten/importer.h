#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "runtime/flow.h"

// A functional ATen graph arrives as JSON, which `python/strop/_torch/describe.py` writes and documents.

namespace strop::aten {

/// A node that cannot be imported, and why.
struct Refusal {
  std::string node;
  std::string op;
  std::string reason;
};

/// Throws Unsupported, naming every operator that it cannot take.
Graph import_graph(std::string_view json);

/// The nodes that `import_graph` cannot take, each judged alone.
std::vector<Refusal> find_refusals(std::string_view json);

/// How the programs of a saved model follow each other. `python/strop/_torch/saving.py` describes the JSON.
Flow import_flow(std::string_view json);

/// The operators that have a translation, such as "aten.relu.default".
std::vector<std::string> operator_names();

}  // namespace strop::aten
