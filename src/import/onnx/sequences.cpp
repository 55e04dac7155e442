#include "import/onnx/sequences.h"

#include "sym/formula_of.h"

// Sequences and optional values. A sequence stays a list of nodes for as long as its positions are constant.

namespace strop::onnx {
namespace {

using namespace ops;
using Kind = Action::Kind;

/// A split into more parts than this is made at run time.
constexpr int64_t most_known_elements = 256;
constexpr const char* kept = "a sequence that is kept at run time";

/// In a sequence whose elements are known. `slack` is 1 where the end itself is a place.
std::optional<int64_t> known_position(const Sequence& sequence, const Sym& position, int slack) {
  if (sequence.held || !position.is_constant()) return std::nullopt;
  const int count = length(sequence.elements);
  require(position.constant() >= -count && position.constant() < count + slack,
          "index {} is out of range for a sequence of {} tensors", position.constant(), count);
  return position.constant() + (position.constant() < 0 ? count : 0);
}

Items insert(const Call& c) {
  Sequence sequence = c.sequence(0);
  const Value x = c.input(1);
  require(x.dtype() == sequence.dtype, "a sequence of {} cannot hold {}", name_of(sequence.dtype),
          name_of(x.dtype()));
  const Sym position = c.has_input(2) ? c.flow.read_integer(c.input(2)) : length(sequence.elements);
  if (const auto place = known_position(sequence, position, 1)) {
    sequence.elements.insert(sequence.elements.begin() + *place, x);
    return sequence;
  }
  Action action{.kind = Kind::insert, .operands = {c.flow.hold(sequence), x.id}, .summary = kept};
  if (c.has_input(2)) action.numbers = {formula_of(position)};
  sequence.elements.push_back(x);
  return c.flow.emit(std::move(action), {type_of(sequence)});
}

Items erase(const Call& c) {
  Sequence sequence = c.sequence(0);
  const Sym position = c.has_input(1) ? c.flow.read_integer(c.input(1)) : -1;
  if (const auto place = known_position(sequence, position, 0)) {
    sequence.elements.erase(sequence.elements.begin() + *place);
    return sequence;
  }
  return c.flow.emit({.kind = Kind::erase,
                      .operands = {c.flow.hold(sequence)},
                      .numbers = {formula_of(position)},
                      .summary = kept},
                     {type_of(sequence)});
}

/// `lengths` is a list, or one length for all parts but the last.
std::optional<Shape> known_parts(const Sym& size, Value lengths) {
  std::optional<Shape> folded = folded_integers(lengths);
  if (!folded || lengths.rank() > 0) return folded;
  const Sym& each = folded->at(0);
  if (!each.is_constant() || !size.is_constant()) return std::nullopt;
  const int64_t count = ceil_div(size, each).constant();
  if (count > most_known_elements) return std::nullopt;
  Shape parts(count, each);
  if (count > 0) parts.back() = size - each * (count - 1);
  return parts;
}

Items split_to_sequence(const Call& c) {
  const Value x = c.input(0);
  const int axis = c.axis(0);
  const Value lengths = cast(c.optional_input(1).value_or(whole(x, 1)), DType::int64);
  const bool keeps_axis = c.has_input(1) || c.flag("keepdims", true);
  if (const std::optional<Shape> parts = known_parts(x.size(axis), lengths); parts && !parts->empty()) {
    Sequence sequence{x.dtype(), split(x, axis, *parts)};
    for (Value& part : sequence.elements) part = keeps_axis ? part : squeeze(part, {axis});
    return sequence;
  }
  OpenShape shape = control::open_shape(x.shape());
  shape[axis] = c.has_input(1) ? std::nullopt : std::optional<Sym>(1);
  if (!keeps_axis) shape.erase(shape.begin() + axis);
  return c.flow.emit({.kind = Kind::split,
                      .operands = {x.id, lengths.id},
                      .numbers = {formula_of(axis), formula_of(keeps_axis ? 1 : 0)},
                      .summary = kept},
                     {{Form::sequence, x.dtype(), shape}});
}

}  // namespace

Sym length_of(const Call& c, const Sequence& sequence) {
  return sequence.held ? c.flow.read_length(*sequence.held) : length(sequence.elements);
}

Value element_of(const Call& c, const Sequence& sequence, const Sym& position) {
  if (const auto place = known_position(sequence, position, 0)) return sequence.elements[*place];
  const OpenShape shape = element_shape(sequence);
  Action action{.kind = Kind::take,
                .operands = {c.flow.hold(sequence)},
                .numbers = {formula_of(position), formula_of(length(shape))},
                .summary = kept};
  return as_tensor(c.flow.emit(std::move(action), {{Form::tensor, sequence.dtype, shape}})[0]);
}

void add_sequences(Table& t) {
  t["SequenceEmpty"] = [](const Call& c) { return Sequence{c.dtype("dtype", DType::float32)}; };
  t["SequenceConstruct"] = [](const Call& c) {
    for (const Value x : c.all_inputs())
      require(x.dtype() == c.input(0).dtype(), "its inputs differ in type");
    return Sequence{c.input(0).dtype(), c.all_inputs()};
  };
  t["SequenceInsert"] = insert;
  t["SequenceErase"] = erase;
  t["SequenceAt"] = [](const Call& c) {
    return element_of(c, c.sequence(0), c.flow.read_integer(c.input(1)));
  };
  t["SequenceLength"] = [](const Call& c) {
    return full(c.graph, {}, index_value(length_of(c, c.sequence(0))));
  };
  t["SplitToSequence"] = split_to_sequence;
  t["ConcatFromSequence"] = [](const Call& c) {
    return joined(c.flow, c.sequence(0), c.integer("axis"), c.flag("new_axis"));
  };
  t["Identity"] =
      t["Optional"] = [](const Call& c) { return Items{c.inputs.empty() ? Item() : c.inputs[0]}; };
  t["OptionalHasElement"] = [](const Call& c) {
    return full(c.graph, {}, literal(DType::boolean, c.has_input(0) ? 1 : 0));
  };
  t["OptionalGetElement"] = [](const Call& c) {
    require<InputError>(c.has_input(0), "the optional value is absent");
    return Items{c.inputs[0]};
  };
}

}  // namespace strop::onnx
