#include <set>

#include "ops/value.h"
#include "passes/passes.h"

namespace strop {

Graph own_outputs(const Graph& graph) {
  Graph result = graph;
  std::set<int> taken;
  for (Output& output : result.outputs) {
    const ops::Value source{&result, output.node};
    if (!source.node().body || !taken.insert(output.node).second) {
      output.node = ops::map(result, source.shape(), source).id;
    }
  }
  return result;
}

}  // namespace strop
