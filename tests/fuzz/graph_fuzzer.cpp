// The libFuzzer target for the graph's text form. Any bytes must give an Error, or a graph whose own text
// parses.

#include "base/error.h"
#include "ir/text.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  Graph graph;
  try {
    graph = parse_graph({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  const Graph again = parse_graph(to_string(graph));
  require(again.nodes.size() == graph.nodes.size(), "printing lost a node");
  return 0;
}
