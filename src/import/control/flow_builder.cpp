#include "import/control/flow_builder.h"

#include "ops/constant_folding.h"
#include "ops/pointwise.h"
#include "ops/shape.h"
#include "sym/complexity.h"
#include "sym/formula_of.h"

namespace strop::control {
namespace {

/// Nothing tells how large a run-time size will be. Schedules for dynamic sizes serve a wide range around it.
constexpr int64_t run_time_hint = 128;

/// A size that is used twice in the next, as in x[:len(x) - 1], doubles with each operator.
constexpr int most_atoms_of_a_size = 256;

Sym distance(const Sym& a, const Sym& b) { return max(a - b, b - a); }
bool may_be_one(const Sym& size) { return range_of(size).min <= 1 && range_of(size).max >= 1; }

/// With the constant 1 for a size that has been assumed to be 1.
Value with_single(Value x, int from_back) {
  Shape shape = x.shape();
  Sym& size = shape.end()[-from_back];
  size = ops::unify(
      *x.graph, 1, size,
      "a size that broadcasts in one step of a loop must do so in all, since the results differ in rank");
  return ops::map(*x.graph, shape, x);
}

}  // namespace

Sym FlowBuilder::new_size(int64_t most, int64_t hint) {
  return graph.add_size(fmt::format("n{}", graph.sizes.size()), 0, std::clamp<int64_t>(most, 1, largest_size),
                        hint);
}

void FlowBuilder::take_checks() {
  for (; open_.checks_taken < graph.checks.size(); ++open_.checks_taken) {
    const Check& check = graph.checks[open_.checks_taken];
    open_.checks.push_back({formula_of(check.margin), check.message});
    open_.conditions.push_back(check);
  }
}

/// An input of the graph that stands for a register. `measure` gets a reading for each size that is open.
Item FlowBuilder::placeholder(const Type& type, std::vector<int>& registers, Action& measure) {
  if (type.form == Form::nothing) return {};
  const int id = registers.emplace_back(length(graph.nodes));
  Shape shape;
  for (const std::optional<Sym>& size :
       type.form == Form::tensor ? type.shape.value_or(OpenShape()) : OpenShape()) {
    if (!size) {
      measure.operands.push_back(id);
      measure.readings.push_back({Reading::Kind::axis, length(graph.sizes), length(shape)});
    }
    shape.push_back(size ? *size : new_size(largest_size, run_time_hint));
  }
  graph.add_input("", type.dtype, shape, first_integers(length(shape)));
  if (type.form == Form::tensor) return Value{&graph, id};
  return Sequence{.dtype = type.dtype, .held = id, .shape = type.shape, .is_ragged = type.is_ragged};
}

Items FlowBuilder::emit(Action action, const std::vector<Type>& results) {
  take_checks();
  action.checks = std::exchange(open_.checks, {});
  action.origin = graph.origin;
  Action measure{.kind = Action::Kind::measure};
  Items items;
  for (const Type& type : results) items.push_back(placeholder(type, action.results, measure));
  open_.block.actions.push_back(std::move(action));
  if (!measure.readings.empty()) emit(std::move(measure));
  return items;
}

Item FlowBuilder::add_parameter(const Type& type) {
  Action measure{.kind = Action::Kind::measure};
  Item item = placeholder(type, open_.block.parameters, measure);
  if (!measure.readings.empty()) emit(std::move(measure));
  return item;
}

int FlowBuilder::hold(const Item& item) {
  const auto* sequence = std::get_if<Sequence>(&item);
  if (sequence == nullptr) {
    const Value x = as_tensor(item);
    const bool is_permuted = x.node().kind == NodeKind::input && !std::ranges::is_sorted(x.node().order);
    return is_permuted ? ops::map(graph, x.shape(), x).id : x.id;
  }
  if (sequence->held) return *sequence->held;
  Action collect{.kind = Action::Kind::collect};
  for (const Value element : sequence->elements) collect.operands.push_back(element.id);
  return hold(emit(std::move(collect), {{Form::sequence, sequence->dtype}})[0]);
}

Block FlowBuilder::finish(const Items& yielded) {
  Action yield{.kind = Action::Kind::yield};
  for (const Item& item : yielded) {
    if (!std::holds_alternative<std::monostate>(item)) yield.operands.push_back(hold(item));
  }
  emit(std::move(yield));
  return std::move(open_.block);
}

Recorded FlowBuilder::record_loop(int first_size, const std::function<Items()>& body) {
  return record([&] {
    open_.first_varying_size = std::min(open_.first_varying_size, first_size);
    return body();
  });
}

Recorded FlowBuilder::record(const std::function<Items()>& body) {
  take_checks();
  Open inner{.block = {.parameters = {}, .actions = {}, .first_node = length(graph.nodes)},
             .checks = {},
             .checks_taken = open_.checks_taken,
             .read = open_.read,
             .decided = open_.decided,
             .conditions = {},
             .first_varying_size = open_.first_varying_size};
  Open outer = std::exchange(open_, std::move(inner));
  const auto leave = [&, origin = graph.origin] {
    graph.checks.resize(outer.checks_taken);  // what the block checked is not known outside it
    graph.origin = origin;
    open_ = std::move(outer);
  };
  try {
    Items yielded = body();
    Recorded recorded{finish(yielded), std::move(yielded), std::move(open_.conditions)};
    leave();
    return recorded;
  } catch (...) {
    leave();
    throw;
  }
}

/// Exporters spell out the same computation many times, and equal sizes should be one size.
int FlowBuilder::first_equal(int id) {
  while (length(first_equal_) <= id) {
    Node node = graph.nodes[first_equal_.size()];
    node.body = renumber_tensors(node.body, [&](int source) { return first_equal_[source]; });
    const bool copies = node.kind == NodeKind::view && graph.nodes[node.body->tensor].shape == node.shape &&
                        node.body->indices == as_indices(axes_of(node));
    first_equal_.push_back(
        copies ? node.body->tensor
               : by_content_.try_emplace(content_of(node), length(first_equal_)).first->second);
  }
  return first_equal_[id];
}

/// Unless an equal value was read before, `measure` gets a reading for it.
Sym FlowBuilder::size_from(Value value, int64_t most, int64_t hint, Action& measure) {
  const auto [entry, is_new] = open_.read.try_emplace(first_equal(value.id));
  if (is_new) {
    size_sources_[length(graph.sizes)] = value.id;
    measure.operands.push_back(value.id);
    measure.readings.push_back({Reading::Kind::value, length(graph.sizes)});
    entry->second = new_size(most, hint);
  }
  return entry->second;
}

Value FlowBuilder::with_short_sizes(Value x) {
  Action measure{.kind = Action::Kind::measure, .summary = "a size with a long formula"};
  Shape shape = x.shape();
  for (Sym& size : shape) {
    if (has_more_atoms({size}, most_atoms_of_a_size))
      size = size_from(ops::full(graph, {}, index_value(size)), range_of(size).max, hint_of(size), measure);
  }
  if (!measure.readings.empty()) emit(std::move(measure));
  return shape == x.shape() ? x : ops::map(graph, shape, x);
}

Shape FlowBuilder::read_sizes(const std::vector<Value>& scalars, int64_t most) {
  Action measure{.kind = Action::Kind::measure, .summary = "a size that depends on data"};
  Shape sizes;
  for (const Value scalar : scalars) {
    const Value value = reshape(cast(scalar, DType::int64), {});
    if (const auto folded = ops::folded_integers(value)) {
      graph.expect(sizes.emplace_back(folded->at(0)), "a size is negative");
      continue;
    }
    sizes.push_back(size_from(value, most, run_time_hint, measure));
  }
  if (!measure.readings.empty()) emit(std::move(measure));
  return sizes;
}

Sym FlowBuilder::read_integer(Value scalar) {
  const Value value = reshape(cast(scalar, DType::int64), {});
  if (const auto folded = ops::folded_integers(value)) return folded->at(0);
  const Value bounded = clamp(value, whole(value, -largest_size - 1), whole(value, largest_size + 1));
  const Shape parts = read_sizes({relu(bounded), relu(-bounded)});
  return parts[0] - parts[1];
}

Sym FlowBuilder::read_length(int sequence) {
  const Reading reading{Reading::Kind::length, length(graph.sizes)};
  const auto [entry, is_new] = open_.read.try_emplace(sequence);
  if (is_new) {
    entry->second = new_size(largest_size, run_time_hint);
    emit({.kind = Action::Kind::measure, .operands = {sequence}, .readings = {reading}});
  }
  return entry->second;
}

std::optional<int> FlowBuilder::source_of(int size) const {
  return size_sources_.contains(size) ? std::optional(size_sources_.at(size)) : std::nullopt;
}

bool FlowBuilder::assume(const Sym& margin) {
  if (never_negative(margin) || never_negative(-1 - margin) || refuted_ == nullptr)
    return never_negative(margin);
  if (const auto known = open_.decided.find(margin.digest()); known != open_.decided.end())
    return known->second;
  if (refuted_->contains(margin.digest())) {
    const std::set<int> sizes = sizes_in(Shape{margin});
    if (sizes.lower_bound(open_.first_varying_size) != sizes.end()) throw Undecided(margin);
    return false;
  }
  take_checks();
  decide(margin, true);
  const Check& condition = open_.conditions.emplace_back(
      Check{margin, graph.origin + ": too many sizes that the model computes are 1"});
  open_.checks.push_back({formula_of(margin), condition.message, margin.digest()});
  return true;
}

std::vector<Value> FlowBuilder::aligned(std::vector<Value> operands, int ignored) {
  int rank = 0;
  for (const Value x : operands) rank = std::max(rank, x.rank());
  for (int back = ignored + 1; back <= rank; ++back) {
    std::vector<Value*> wide;  // those so far whose size is not 1, and so is the same
    for (Value& x : operands) {
      if (x.rank() < back || x.size(-back) == 1) continue;
      const Sym b = x.size(-back);
      const Sym a = wide.empty() ? b : wide[0]->size(-back);
      if (a != b && (may_be_one(a) || may_be_one(b))) {
        graph.expect(-min(distance(a, b), min(distance(a, 1), distance(b, 1))),
                     fmt::format("shapes {} and {} do not match", graph.describe(wide[0]->shape()),
                                 graph.describe(x.shape())));
        if (!assume(-distance(a, b))) {
          const bool is_single = may_be_one(b) && (!may_be_one(a) || assume(-distance(b, 1)));
          for (Value* each : is_single ? std::vector{&x} : std::exchange(wide, {}))
            *each = with_single(*each, back);
          if (is_single) continue;
        }
      }
      wide.push_back(&x);
    }
  }
  return operands;
}

Value joined(FlowBuilder& flow, const Sequence& sequence, int64_t axis, bool stacks,
             std::optional<Sym> size) {
  if (!sequence.held) return stacks ? stack(sequence.elements, axis) : concat(sequence.elements, axis);
  OpenShape shape = element_shape(sequence);
  const int along = ops::resolve_axis("concat", axis, length(shape) + (stacks ? 1 : 0));
  if (stacks) shape.emplace(shape.begin() + along);
  shape[along] = std::move(size);
  Action action{.kind = Action::Kind::join,
                .operands = {*sequence.held},
                .numbers = {formula_of(along), formula_of(stacks ? 1 : 0)},
                .dtype = sequence.dtype};
  for (const std::optional<Sym>& each : shape) action.numbers.push_back(formula_of(each.value_or(0)));
  return as_tensor(flow.emit(std::move(action), {{Form::tensor, sequence.dtype, shape}})[0]);
}

}  // namespace strop::control
