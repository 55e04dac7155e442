#include "import/onnx/arrange.h"

#include <ranges>
#include <set>

#include "base/error.h"
#include "base/numbers.h"

namespace strop::onnx {
namespace {

/// Names that a body takes from outside, each with one of its readers.
using FreeNames = std::map<std::string, std::string>;

constexpr int given = -1;

/// By name: the node that makes it, or `given`.
std::map<std::string, int> producers_of(const Body& body) {
  std::map<std::string, int> producers;
  for (const Declaration& input : body.inputs)
    require(producers.emplace(input.name, given).second, "two inputs are called '{}'", input.name);
  for (const auto& [name, tensor] : body.initializers) producers.emplace(name, given);
  for (int i = 0; i < length(body.operations); ++i) {
    for (const std::string& name : body.operations[i].outputs) {
      if (!name.empty() && !producers.emplace(name, i).second)
        fail("{}: '{}' is defined twice", body.operations[i].label(), name);
    }
  }
  return producers;
}

/// As near to the file's own order as it can be.
std::vector<int> order_of(const Body& body, const std::vector<std::vector<int>>& sources) {
  enum class State : uint8_t { unseen, open, placed };
  std::vector<State> states(sources.size(), State::unseen);
  std::vector<int> order;
  std::vector<int> stack = first_integers(length(sources));
  std::ranges::reverse(stack);
  while (!stack.empty()) {
    const int node = stack.back();
    if (states[node] != State::unseen) {
      stack.pop_back();
      if (std::exchange(states[node], State::placed) == State::open) order.push_back(node);
      continue;
    }
    states[node] = State::open;
    for (const int source : sources[node]) {
      if (states[source] == State::open)
        fail("the graph has a cycle: {} depends on its own result", body.operations[source].label());
      if (states[source] == State::unseen) stack.push_back(source);
    }
  }
  return order;
}

FreeNames arrange_body(Body& body) {
  const std::map<std::string, int> producers = producers_of(body);
  FreeNames free;
  const auto read = [&](const std::string& name, const auto& reader, std::vector<int>& sources) {
    const auto found = producers.find(name);
    if (found == producers.end()) {
      if (!name.empty()) free.emplace(name, reader());
    } else if (found->second != given) {
      sources.push_back(found->second);
    }
  };
  std::vector<std::vector<int>> sources;
  for (Operation& operation : body.operations) {
    std::vector<int>& own = sources.emplace_back();
    for (const std::string& name : operation.inputs) read(name, [&] { return operation.label(); }, own);
    for (auto& [key, attribute] : operation.attributes) {
      for (const auto& use : attribute.graph ? arrange_body(*attribute.graph) : FreeNames())
        read(use.first, [&] { return use.second; }, own);
    }
  }
  std::vector<int> results;
  for (const Declaration& output : body.outputs)
    read(output.name, [] { return "a graph's output"; }, results);

  const std::vector<int> order = order_of(body, sources);
  std::set<int> live(results.begin(), results.end());
  for (const int node : std::views::reverse(order)) {
    if (live.contains(node)) live.insert(sources[node].begin(), sources[node].end());
  }
  std::vector<Operation> all = std::exchange(body.operations, {});
  for (const int node : order) {
    if (live.contains(node)) body.operations.push_back(std::move(all[node]));
  }
  return free;
}

void arrange_closed(Body& body) {
  for (const auto& [name, reader] : arrange_body(body))
    fail("{}: '{}' is undefined: it is no input, initializer or result of a node", reader, name);
}

}  // namespace

void arrange(Model& model) {
  arrange_closed(model.graph);
  for (auto& [key, function] : model.functions) {
    arrange_closed(function.body);
    for (auto& [name, attribute] : function.defaults) {
      if (attribute.graph) arrange_closed(*attribute.graph);
    }
  }
}

}  // namespace strop::onnx
