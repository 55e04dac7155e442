#include <map>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

Digest content_of(const Node& node) {
  Digest digest = digest_of(
      {static_cast<int64_t>(node.kind), static_cast<int64_t>(node.combine), node.number, node.rank()});
  for (const Sym& size : node.shape) digest = digest.then(size.digest());
  for (const Sym& size : node.reduced) digest = digest.then(size.digest());
  for (const Number value : node.values) digest = digest.then(literal(node.dtype, value)->digest);
  return node.body ? digest.then(node.body->digest) : digest;
}

}  // namespace

Graph merge_duplicates(const Graph& graph) {
  std::map<Digest, int> seen;
  return rewrite(graph, [&](Graph& result, int /*id*/, Node node) {
    if (node.kind == NodeKind::view && is_identity(node.body, result.nodes[node.body->tensor].shape, node)) {
      return node.body->tensor;
    }
    const auto [entry, is_new] = seen.try_emplace(content_of(node));
    if (is_new) entry->second = result.add(std::move(node));
    return entry->second;
  });
}

}  // namespace strop
