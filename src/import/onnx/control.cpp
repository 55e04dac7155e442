#include "import/onnx/call.h"
#include "import/onnx/sequences.h"
#include "import/onnx/tensors.h"
#include "sym/formula_of.h"

// If, Loop, Scan and SequenceMap.

namespace strop::onnx {
namespace {

using namespace ops;
using Kind = Action::Kind;

Items part_of(const Items& items, size_t first, size_t end = SIZE_MAX) {
  require(first <= items.size() && (end == SIZE_MAX || end <= items.size()),
          "it has too few inputs, or its graph too few outputs");
  Items part;
  for (size_t i = first; i < std::min(end, items.size()); ++i) part.push_back(items[i]);
  return part;
}

Items operator+(Items a, const Items& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Value as_condition(const Item& item) { return reshape(cast(as_tensor(item), DType::boolean), {}); }
Value always(Graph& graph) { return full(graph, {}, literal(DType::boolean, 1.0)); }

std::vector<Type> types_outside(const Items& items, int first_size) {
  std::vector<Type> types;
  for (const Item& item : items) types.push_back(from_outside(type_of(item), first_size));
  return types;
}

std::optional<std::vector<Type>> merged(std::vector<Type> a, const std::vector<Type>& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    const std::optional<Type> both = merged(a[i], b.at(i));
    if (!both) return std::nullopt;
    a[i] = *both;
  }
  return a;
}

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

/// Stands in for a graph that could not be imported: a call that gets here fails with its error.
Items refuse(const Call& c, const Error& error) {
  return c.flow.emit({.kind = Kind::refuse, .summary = error.what()});
}

Items branch(const Call& c) {
  const Value condition = as_condition(c.input(0));
  if (const auto folded = folded_scalar(condition))
    return c.import_graph(c.body(is_zero(*folded) ? "else_branch" : "then_branch"), {});

  const int first_size = length(c.graph.sizes);
  Action action{.kind = Kind::branch, .operands = {condition.id}, .summary = "a choice between two graphs"};
  std::vector<std::vector<Type>> types;
  for (const Body* body : {&c.body("then_branch"), &c.body("else_branch")}) {
    require(body->outputs.size() == c.operation.outputs.size(), "each branch needs {} outputs",
            c.operation.outputs.size());
    try {
      std::vector<Type> own;
      action.blocks.push_back(c.flow.record([&] {
        Items results = c.import_graph(*body, {});
        own = types_outside(results, first_size);
        return results;
      }));
      types.push_back(own);
    } catch (const Unsupported&) {
      throw;
    } catch (const Error& error) {  // its shapes do not fit, which matters only to a call that takes it
      if (types.size() < action.blocks.size()) throw;  // the other branch has failed too
      action.blocks.push_back(c.flow.record([&] { return refuse(c, error); }));
    }
  }
  const auto common = merged(types.front(), types.back());
  return common ? c.flow.emit(std::move(action), *common) : guessed_branch(c, condition);
}

/// Gives the next states, and then an element for each sequence that the loop collects.
using Step = std::function<Items(const Sym& step, const Items& states)>;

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

/// The last states, and then the sequences. The first state says whether to go on.
///
/// The body is imported for the states' first shapes, and again with each size left open that a step changes.
Items repeat(const Call& c, const Sym& most, const Items& initial, const Step& step) {
  Action action{.kind = Kind::loop, .numbers = {formula_of(most)}, .summary = "a loop"};
  for (const Item& state : initial) {
    require<Unsupported>(type_of(state).form != Form::nothing,
                         "a state that starts as nothing is not implemented");
    action.operands.push_back(c.flow.hold(state));
  }
  const int first_size = length(c.graph.sizes);
  action.readings = {{.size = first_size}};
  const Sym counter = c.graph.add_size("iteration", 0, largest_size - 1, 0);
  std::vector<Type> types = types_outside(initial, first_size);
  for (std::vector<Type> yielded;;) {
    const auto record = [&](const Step& body) {
      return c.flow.record([&] {
        Items states;
        for (const Type& type : types) states.push_back(c.flow.add_parameter(type));
        Items results = body(counter, states);
        yielded = types_outside(results, first_size);
        return results;
      });
    };
    try {
      action.blocks = {record(step)};
    } catch (const Unsupported&) {
      throw;
    } catch (const Error& error) {  // a body that indexes an empty input is sound as long as it takes no step
      const auto collected = declared_sequences(c, initial.size() - 1);
      if (!collected || (most != 0 && !has_empty_input(c.graph))) throw;
      action.blocks = {record([&](const Sym&, const Items&) { return refuse(c, error); })};
      types.insert(types.end(), collected->begin(), collected->end());
      return c.flow.emit(std::move(action), types);
    }
    const auto next = merged(types, yielded);
    if (!next) fail<Unsupported>("a step changes a state's type or its number of axes");
    if (std::exchange(types, *next) != *next) continue;
    for (size_t i = types.size(); i < yielded.size(); ++i) {
      require(yielded[i].form == Form::tensor, "only tensors can be collected from its steps");
      types.push_back({Form::sequence, yielded[i].dtype, yielded[i].shape});
    }
    return c.flow.emit(std::move(action), types);
  }
}

/// The same for a fixed number of steps, with no state for a condition.
Items repeat_for(const Call& c, const Sym& count, const Items& initial, const Step& step) {
  const auto unconditional = [&](const Sym& i, const Items& states) {
    return part_of(states, 0, 1) + step(i, part_of(states, 1));
  };
  return part_of(repeat(c, count, Items(always(c.graph)) + initial, unconditional), 1);
}

Value stacked(const Call& c, const Item& item, std::optional<Sym> count = {}) {
  return joined_sequence(c, std::get<Sequence>(item), 0, true, std::move(count));
}

Items general_loop(const Call& c) {
  const Body& body = c.body("body");
  const Items initial = c.inputs.size() > 2 ? part_of(c.inputs, 2) : Items();
  const auto limit = [&] {
    return c.flow.read_size(
        clamp(cast(c.single(0), DType::int64), whole(c.input(0), 0), whole(c.input(0), largest_size)));
  };
  const Sym most = c.has_input(0) ? limit() : largest_size;
  const Value starts = c.has_input(1) ? as_condition(c.input(1)) : always(c.graph);
  Items results = repeat(c, most, Items(starts) + initial, [&](const Sym& step, const Items& states) {
    Items next = c.import_graph(body, Items(whole(starts, step)) + states);
    // The standard ignores the body's condition in a loop that has only a count, but no runtime does.
    next.at(0) = as_condition(next.at(0));
    return next;
  });
  for (size_t i = initial.size() + 1; i < results.size(); ++i) results[i] = stacked(c, results[i]);
  return part_of(results, 1);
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
  Items results =
      repeat_for(c, sources[0].size(0), part_of(inputs, 0, states), [&](const Sym& step, Items arguments) {
        for (const Value x : sources) arguments.emplace_back(select(x, 0, step));
        return c.import_graph(c.body("body"), arguments);
      });
  for (size_t i = 0; states + i < results.size(); ++i) {
    const Value x = stacked(c, results[states + i], sources[0].size(0));
    results[states + i] = move_axis(entry_of(c, "scan_output_directions", i) != 0 ? flip(x, {0}) : x, 0,
                                    entry_of(c, "scan_output_axes", i));
  }
  return results;
}

/// In opset 8, each input and output has a batch axis in front.
Items scan_batch(const Call& c) {
  require<Unsupported>(!c.has_input(0), "sequence_lens is not implemented");
  const Sym batch = c.input(1).size(0);
  Items results = repeat_for(c, batch, {}, [&](const Sym& entry, Items inputs) {
    for (const Item& item : part_of(c.inputs, 1)) inputs.emplace_back(select(as_tensor(item), 0, entry));
    return scan_once(c, inputs);
  });
  for (Item& result : results) result = stacked(c, result, batch);
  return results;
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
  return repeat_for(c, count, {}, [&](const Sym& position, const Items&) {
    Items arguments = held;
    for (Item& item : arguments) {
      if (const auto* sequence = std::get_if<Sequence>(&item)) item = element_of(c, *sequence, position);
    }
    return c.import_graph(c.body("body"), arguments);
  });
}

}  // namespace

void add_control(Table& t) {
  t["If"] = branch;
  t["Loop"] = general_loop;
  t["Scan"] = [](const Call& c) { return c.opset >= 9 ? scan_once(c, c.inputs) : scan_batch(c); };
  t["SequenceMap"] = map_sequence;
}

}  // namespace strop::onnx
