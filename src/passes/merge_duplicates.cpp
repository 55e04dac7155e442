#include <map>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {

Graph merge_duplicates(const Graph& graph) {
  std::map<Digest, int> seen;
  return rewrite(graph, [&](Graph& result, int /*id*/, Node node) {
    if (node.kind == NodeKind::view && !node.is_row_major && is_identity(result, node.body, node))
      return node.body->tensor;
    const auto [entry, is_new] = seen.try_emplace(content_of(node));
    if (is_new) entry->second = result.add(std::move(node));
    return entry->second;
  });
}

}  // namespace strop
