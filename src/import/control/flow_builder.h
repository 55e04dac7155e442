#pragma once

#include <map>

#include "import/control/items.h"
#include "ir/draft.h"

namespace strop::control {

/// What was assumed for speed, and then found false by a call.
using Refuted = std::set<Digest>;

/// An assumption on sizes that change from step to step has been refuted, so both of its cases are needed. It
/// is thrown to `in_each_case`.
struct Undecided : std::exception {
  explicit Undecided(Sym which) : margin(std::move(which)) {}
  Sym margin;
};

/// A block that has been drafted.
struct Recorded {
  Block block;
  Items yielded;
  std::vector<Check> conditions;  ///< all that its own actions check or assume
};

/// Drafts the actions of a flow, while the operators add their nodes to its graph.
class FlowBuilder {
 public:
  /// Without `refuted`, the model will not be imported again, and so nothing is assumed.
  FlowBuilder(Graph& own, const Refuted* refuted) : graph(own), refuted_(refuted) {}

  /// Appends an action, and gives its results, with a new size for each that is open.
  Items emit(Action action, const std::vector<Type>& results = {});

  /// The same for a parameter of the open block.
  Item add_parameter(const Type& type);

  /// Its register, which is row-major. A sequence whose elements are known is collected first.
  int hold(const Item& item);

  /// Makes an input of the graph a parameter of the open block.
  void add_parameter(Value input) { open_.block.parameters.push_back(input.id); }

  int action_count() const { return length(open_.block.actions); }

  /// Ends the open block.
  Block finish(const Items& yielded);

  /// A block of its own, which yields what `body` returns.
  Recorded record(const std::function<Items()>& body);
  /// The same for the step of a loop, whose own sizes have the numbers from `first_size` on.
  Recorded record_loop(int first_size, const std::function<Items()>& body);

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
  bool can_assume() const { return refuted_ != nullptr; }
  /// Gives that answer in the rest of the open block, which runs only where it is right.
  void decide(const Sym& margin, bool holds) { open_.decided[margin.digest()] = holds; }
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
    std::map<Digest, bool> decided;
    std::vector<Check> conditions;
    int first_varying_size = INT32_MAX;  // that of the outermost loop
  };

  Sym new_size(int64_t most, int64_t hint);
  Sym size_from(Value value, int64_t most, int64_t hint, Action& measure);
  Item placeholder(const Type& type, std::vector<int>& registers, Action& measure);
  void take_checks();
  int first_equal(int id);

  const Refuted* refuted_;
  Open open_;
  std::map<int, int> size_sources_;
  std::vector<int> first_equal_;  // by node
  std::map<Digest, int> by_content_;
};

/// A sequence's elements as one tensor, with `size` along the axis if that is known. If it `stacks`, that is
/// new.
Value joined(FlowBuilder& flow, const Sequence& sequence, int64_t axis, bool stacks,
             std::optional<Sym> size = {});

}  // namespace strop::control
