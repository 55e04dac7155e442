#include "import/control/branch.h"
#include "import/control/loop.h"
#include "import/onnx/call.h"
#include "import/onnx/sequences.h"
#include "import/onnx/tensors.h"

// If, Loop, Scan and SequenceMap.

namespace strop::onnx {
namespace {

using namespace ops;
using control::Loop;

Value as_condition(const Item& item) { return reshape(cast(as_tensor(item), DType::boolean), {}); }
/// Branches whose results differ in more than sizes cannot meet again, so the rest of the model is compiled
/// for one of them at a time.
Items guessed_branch(const Call& c, Value condition) {
  const Sym is_true = c.flow.read_size(condition, 1);
  if (c.flow.assume(is_true - 1)) {
    c.flow.guesses.push_back((is_true - 1).digest());
    return c.import_graph(c.body("then_branch"), {});
  }
  c.graph.expect(-is_true,
                 "its branches differ in their results' types or axes, and this call cannot use the first");
  return c.import_graph(c.body("else_branch"), {});
}

Items branch(const Call& c) {
  const auto part = [&](const char* name) -> control::Part {
    return [&c, name] {
      require(c.body(name).outputs.size() == c.operation.outputs.size(), "each branch needs {} outputs",
              c.operation.outputs.size());
      return c.import_graph(c.body(name), {});
    };
  };
  const Value condition = as_condition(c.input(0));
  const std::optional<Items> results =
      control::branch(c.flow, condition, part("then_branch"), part("else_branch"));
  return results ? *results : guessed_branch(c, condition);
}

/// The sequences that a body which could not be imported would collect, if its file declares them.
std::optional<std::vector<Type>> declared_sequences(const Call& c, size_t states) {
  const std::vector<Declaration>& outputs = c.body("body").outputs;
  const size_t count = c.operation.outputs.size() - std::min(states, c.operation.outputs.size());
  if (count > outputs.size() || (c.operation.type == "Scan" && c.opset < 9)) return std::nullopt;
  std::vector<Type> types;
  for (const Declaration& output : std::span(outputs).last(count)) {
    if (output.element_type == 0 || !output.shape || length(*output.shape) >= most_axes) return std::nullopt;
    OpenShape shape;
    for (const Dimension& dimension : *output.shape)
      shape.push_back(dimension.size >= 0 && dimension.size <= largest_size
                          ? std::optional<Sym>(dimension.size)
                          : std::nullopt);
    types.push_back({Form::sequence, dtype_of(output.element_type), shape});
  }
  return types;
}

bool has_empty_input(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes, [](const Node& node) { return node.kind == NodeKind::input && contains(node.shape, 0); });
}

Items repeat(const Call& c, Loop loop) {
  // A body that indexes an empty input is sound as long as it takes no step.
  loop.declared = [&] {
    return loop.most == 0 || has_empty_input(c.graph) ? declared_sequences(c, loop.initial.size())
                                                      : std::nullopt;
  };
  return control::repeat(c.flow, loop);
}

Items general_loop(const Call& c) {
  const Value always = full(c.graph, {}, literal(DType::boolean, 1.0));
  const auto limit = [&] {
    return c.flow.read_size(
        clamp(cast(c.single(0), DType::int64), whole(c.input(0), 0), whole(c.input(0), largest_size)));
  };
  const auto step = [&](const Sym& number, const Items& states) {
    Items next = c.import_graph(c.body("body"), Items{whole(always, number), always} + states);
    // The standard ignores the body's condition in a loop that has only a count, but no runtime does.
    next.at(0) = as_condition(next.at(0));
    return next;
  };
  return repeat(c,
                {c.has_input(0) ? limit() : largest_size, c.has_input(1) ? as_condition(c.input(1)) : always,
                 c.inputs.size() > 2 ? part_of(c.inputs, 2) : Items(), step});
}

/// One of Scan's axes or directions, which are all 0 if the attribute is absent.
int64_t entry_of(const Call& c, std::string_view list, size_t position) {
  const Integers values = c.integers(list).value_or(Integers());
  return values.empty() ? 0 : values.at(position);
}

size_t state_count(const Call& c, const Items& inputs) {
  require(c.count("num_scan_inputs") <= length(inputs), "it has too few inputs");
  return inputs.size() - c.count("num_scan_inputs");
}

Items scan_once(const Call& c, const Items& inputs) {
  const size_t states = state_count(c, inputs);
  std::vector<Value> sources;
  for (const Item& item : part_of(inputs, states)) {
    const Value x = move_axis(as_tensor(item), entry_of(c, "scan_input_axes", sources.size()), 0);
    sources.push_back(entry_of(c, c.opset >= 9 ? "scan_input_directions" : "directions", sources.size()) != 0
                          ? flip(x, {0})
                          : x);
    unify(c.graph, x.size(0), sources[0].size(0), "its inputs differ in length");
  }
  const auto step = [&](const Sym& number, Items arguments) {
    for (const Value x : sources) arguments.emplace_back(select(x, 0, number));
    return c.import_graph(c.body("body"), arguments);
  };
  Items results = repeat(c, counted_loop(c.graph, sources[0].size(0), part_of(inputs, 0, states), step));
  for (size_t i = 0; states + i < results.size(); ++i) {
    const Value x = as_tensor(results[states + i]);
    results[states + i] = move_axis(entry_of(c, "scan_output_directions", i) != 0 ? flip(x, {0}) : x, 0,
                                    entry_of(c, "scan_output_axes", i));
  }
  return results;
}

/// In opset 8, each input and output has a batch axis in front.
Items scan_batch(const Call& c) {
  require<Unsupported>(!c.has_input(0), "sequence_lens is not implemented");
  const auto step = [&](const Sym& entry, Items inputs) {
    for (const Item& item : part_of(c.inputs, 1)) inputs.emplace_back(select(as_tensor(item), 0, entry));
    return scan_once(c, inputs);
  };
  return repeat(c, control::counted_loop(c.graph, c.input(1).size(0), {}, step));
}

Items map_sequence(const Call& c) {
  const Sym count = length_of(c, c.sequence(0));
  Items held = c.inputs;
  for (Item& item : held) {
    auto* sequence = std::get_if<Sequence>(&item);
    if (sequence == nullptr) continue;
    unify(c.graph, count, length_of(c, *sequence), "its sequences differ in length");
    const Type type = type_of(item);
    item = Sequence{type.dtype, {}, c.flow.hold(item), type.shape, type.is_ragged};
  }
  Loop loop = control::counted_loop(c.graph, count, {}, [&](const Sym& position, const Items&) {
    Items arguments = held;
    for (Item& item : arguments) {
      if (const auto* sequence = std::get_if<Sequence>(&item)) item = element_of(c, *sequence, position);
    }
    return c.import_graph(c.body("body"), arguments);
  });
  loop.stacks = false;
  return repeat(c, loop);
}

}  // namespace

void add_control(Table& t) {
  t["If"] = branch;
  t["Loop"] = general_loop;
  t["Scan"] = [](const Call& c) { return c.opset >= 9 ? scan_once(c, c.inputs) : scan_batch(c); };
  t["SequenceMap"] = map_sequence;
}

}  // namespace strop::onnx
