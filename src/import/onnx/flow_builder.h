#pragma once

#include <map>

#include "import/onnx/items.h"
#include "ir/draft.h"

namespace strop::onnx {

/// What was assumed for speed, and then found false by a call.
using Refuted = std::set<Digest>;

/// Drafts the actions of a flow, while the operators add their nodes to its graph.
class FlowBuilder {
 public:
  FlowBuilder(Draft& draft, const Refuted& refuted) : graph(draft.graph), refuted_(refuted) {}

  /// Appends an action, and gives its results, with a new size for each that is open.
  Items emit(Action action, const std::vector<Type>& results = {});

  /// The same for a parameter of the open block.
  Item add_parameter(const Type& type);

  /// Its register. A sequence whose elements are known is collected first.
  int hold(const Item& item);

  /// Ends the open block.
  Block finish(const Items& yielded);

  /// A block of its own, which yields what `body` returns.
  Block record(const std::function<Items()>& body);

  /// Integers that are not negative, as expressions: new sizes for those that only a run will tell.
  Shape read_sizes(const std::vector<Value>& scalars, int64_t most = largest_size);
  Sym read_size(Value scalar, int64_t most = largest_size) { return read_sizes({scalar}, most)[0]; }
  /// One that may be negative. A call is refused if it lies beyond ±largest_size.
  Sym read_integer(Value scalar);
  /// Of the sequence in this register.
  Sym read_length(int sequence);

  /// The same tensor, with a new size in the place of each whose formula has grown too long.
  Value with_short_sizes(Value x);

  /// Whether the graph may rely on margin ≥ 0. If so and a call breaks it, the model is imported again, and
  /// then the answer is no.
  bool assume(const Sym& margin);
  bool assume_equal(const Sym& a, const Sym& b) { return assume(min(a - b, b - a)); }

  /// Reshapes the operands where a symbolic size broadcasts, for which the first assumption is that none
  /// does. The last `ignored` axes do not take part.
  std::vector<Value> aligned(std::vector<Value> operands, int ignored = 0);

  /// The node whose value a size was read from, if it was.
  std::optional<int> source_of(int size) const;

  Graph& graph;
  /// The assumptions that chose between two branches, in order.
  std::vector<Digest> guesses;

 private:
  /// The block that is being drafted, and what is known within it.
  struct Open {
    Block block;
    std::vector<SizeCheck> checks;  // that no action has yet
    size_t checks_taken = 0;        // of the graph's
    std::map<int, Sym> read;        // by the first node that is equal to the one that was read
    std::set<Digest> assumed;
  };

  Sym new_size(int64_t most, int64_t hint);
  Sym size_from(Value value, int64_t most, int64_t hint, Action& measure);
  Item placeholder(const Type& type, std::vector<int>& registers, Action& measure);
  void take_checks();
  int first_equal(int id);

  const Refuted& refuted_;
  Open open_;
  std::map<int, int> size_sources_;
  std::vector<int> first_equal_;  // by node
  std::map<Digest, int> by_content_;
};

}  // namespace strop::onnx
