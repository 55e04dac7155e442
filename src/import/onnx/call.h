#pragma once

#include "import/onnx/inputs.h"
#include "ops/ops.h"

namespace strop::onnx {

using Integers = std::vector<int64_t>;

/// One node of a model, with its inputs and attributes resolved.
struct Call {
  Graph& graph;
  FlowBuilder& flow;
  const Operation& operation;
  int64_t opset;                          ///< of the default domain
  std::map<int, Value>& unrounded;        ///< by float16 node, the float32 one that it only stands for
  bool rounds_factors = false;            ///< of float16 products, for a GPU's tensor cores
  const std::set<std::string>& donated;   ///< the inputs whose memory the caller gives for an output
  std::span<const Declaration> returned;  ///< the outputs of its graph; none within a function
  Items inputs;
  std::map<std::string_view, const Attribute*> attributes;
  /// Adds an attribute's tensor or list of numbers to the graph, once however often the node is imported.
  std::function<Value(const Attribute&)> add_attribute{};
  /// Imports a subgraph into the open block.
  std::function<Items(const Body&, const Items& arguments)> import_graph{};
  /// Asks for these nodes and sizes to be constants, if the model's inputs alone decide them.
  std::function<void(std::set<int> nodes, std::set<int> sizes)> demand{};

  /// The node of this graph that made an input, if it is of this type in the default domain.
  std::function<std::optional<Call>(size_t position, std::string_view type)> producer{};

  bool has_input(size_t position) const;
  Value input(size_t position) const;
  std::optional<Value> optional_input(size_t position) const;
  const Sequence& sequence(size_t position) const;
  std::vector<Value> all_inputs() const;
  /// Ready to be broadcast together.
  std::vector<Value> aligned_inputs() const { return flow.aligned(all_inputs()); }
  /// An input that must have this many axes.
  Value input(size_t position, int rank) const;
  /// An input of one element, with no axes.
  Value single(size_t position) const { return ops::reshape(input(position), {}); }

  void require_attribute(std::string_view name) const;
  /// Null if the node lacks it. The functions below then give `absent`, or fail if they have none.
  const Attribute* attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> absent = std::nullopt) const;
  /// A count of heads, groups or the like, which must be positive.
  int64_t count(std::string_view name, std::optional<int64_t> absent = std::nullopt) const;
  bool flag(std::string_view name, bool absent = false) const;
  double real(std::string_view name, double absent) const;
  std::vector<float> reals(std::string_view name) const;
  std::string text(std::string_view name, const std::string& absent) const;
  /// A text that must be one of `choices`, and is the first if it is absent.
  std::string choice(std::string_view name, const std::vector<std::string_view>& choices) const;
  DType dtype(std::string_view name, DType absent) const;
  const Body& body(std::string_view name) const;
  /// A list of numbers gives a vector.
  Value tensor(std::string_view name) const;
  /// The attribute `axis`, counted from the front of input 0.
  int axis(int64_t absent) const {
    return ops::resolve_axis(operation.type, integer("axis", absent), input(0).rank());
  }

  // Newer opsets give some attributes as inputs, so the functions below take both places. The
  // name is empty for a list that is only ever an input.

  /// The elements of a list, each with no axes.
  std::optional<std::vector<Value>> elements(std::string_view name, size_t position = SIZE_MAX) const;
  /// A list of sizes. Those that do not follow from constants and other sizes are read at run time.
  std::optional<Shape> sizes(std::string_view name, size_t position = SIZE_MAX) const;
  Shape sizes(size_t position) const;
  Shape required_sizes(std::string_view name) const;

  /// For the operators of `ops/counted.h`.
  ops::ReadSize size_reader() const {
    return [this](Value count, int64_t most) { return flow.read_size(count, most); };
  }

  // These need constants. If the model's inputs decide them, it is compiled for each value.

  std::optional<Integers> integers(std::string_view name, size_t position = SIZE_MAX) const;
  Number number(Value scalar) const;
  int64_t constant(const Sym& size) const;
};

using Translation = std::function<Items(const Call&)>;

/// By operator type, with its domain in front unless that is the default one.
using Table = std::map<std::string, Translation, std::less<>>;
const Table& translations();

// These five are in `half_floats.cpp`, which says where float16 is rounded.

/// In the type that arithmetic on it has, and not rounded to float16 if it was computed.
Value widened_input(const Call& c, size_t position);
/// x in the type that the model declares for it. Later operators still see all of a float32.
Value as_result(const Call& c, Value x, DType dtype);
/// A cast that the model asks for, and which therefore rounds.
Value converted(const Call& c, Value x, DType dtype);
/// Computes half floats in float32. The results have the type of input `like`.
Translation in_float32(Translation translation, size_t like = 0);
/// Makes the other operators of a complete table keep float16 in float32 too.
void keep_float32(Table& t);

/// Translates another operator of the table, with this call's attributes.
Items as_operator_with_results(const Call& c, std::string_view type, Items inputs);
inline Value as_operator(const Call& c, std::string_view type, Items inputs) {
  return as_tensor(as_operator_with_results(c, type, std::move(inputs)).at(0));
}

/// A tensor of one element as an integer, if that follows from constants and sizes.
std::optional<Sym> known_value(Value scalar);

/// A vector of integers as int64. A call fails if one is negative or reaches `end`.
Value checked_below(Value x, const Sym& end);

void add_pointwise(Table& t);
void add_creation(Table& t);
void add_movement(Table& t);
void add_indexing(Table& t);
void add_reductions(Table& t);
void add_normalizations(Table& t);
void add_layers(Table& t);
void add_resizing(Table& t);
void add_detection(Table& t);
void add_signals(Table& t);
void add_packing(Table& t);
void add_recurrent(Table& t);
void add_attention(Table& t);
void add_microsoft(Table& t);
void add_microsoft_attention(Table& t);
void add_quantization(Table& t);
void add_microsoft_quantization(Table& t);
void add_microsoft_experts(Table& t);
void add_twins(Table& t);
void add_classical(Table& t);
void add_sequences(Table& t);
void add_control(Table& t);

}  // namespace strop::onnx
