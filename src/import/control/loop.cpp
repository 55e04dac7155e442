#include "import/control/loop.h"

#include "import/control/branch.h"
#include "import/control/static_loop.h"
#include "ir/views.h"
#include "ops/constant_folding.h"
#include "ops/pointwise.h"
#include "ops/shape.h"
#include "sym/formula_of.h"

namespace strop::control {
namespace {

using namespace ops;

/// A state that changes its rank usually settles after one step. Beyond this many, a loop is assumed to end.
constexpr int likely_peeled_steps = 2;

Value always(Graph& graph) { return full(graph, {}, literal(DType::boolean, 1.0)); }

/// What a step adds to a state: 0 if it hands it on unchanged, or the constant by which an integer counts.
std::optional<int64_t> increment_of(const Item& parameter, const Item& next) {
  const auto* before = std::get_if<Value>(&parameter);
  const auto* after = std::get_if<Value>(&next);
  if (before == nullptr || after == nullptr || before->shape() != after->shape()) return std::nullopt;
  Graph& graph = *before->graph;
  const int id = original_of(graph, after->id);
  if (id == before->id) return 0;
  const Scalar& sum = graph.nodes[id].body;
  if (!graph.nodes[id].is_map() || sum->op != Op::add || product(before->shape()) != 1 ||
      !is_integer(sum->dtype))
    return std::nullopt;
  for (const int side : {0, 1}) {
    const Scalar own = through_views(graph, sum->operands[side]);
    const Scalar other = resolved(graph, sum->operands[1 - side]);
    const bool is_small =
        other->op == Op::literal && other->value.integer > 0 && other->value.integer <= largest_size;
    if (is_plain_load(own) && own->tensor == before->id && is_small) return other->value.integer;
  }
  return std::nullopt;
}

class LoopImporter {
 public:
  LoopImporter(FlowBuilder& flow, const Loop& loop, int peeled)
      : flow_(flow), graph_(flow.graph), loop_(loop), peeled_(peeled), increments_(loop.initial.size()) {
    require<Unsupported>(std::ranges::count(types_, Form::nothing, &Type::form) == 0,
                         "a state that starts as nothing is not implemented");
    graph_.add_size("iteration", 0, largest_size - 1, 0);
  }

  /// The body is imported for the states' first shapes, again once it shows which states have a closed form,
  /// and again with each size left open that a step changes.
  Items run() {
    for (;;) {
      Recorded body;
      try {
        body = record(loop_.step);
      } catch (const Unsupported&) {
        throw;
      } catch (const Error& error) {
        const auto collected = loop_.declared ? loop_.declared() : std::nullopt;
        if (!collected) throw;
        return as_action(record([&](const Sym&, const Items&) { return refuse(flow_, error); }), *collected);
      }
      if (find_increments(body)) continue;
      const std::vector<Type> yielded = types_outside(part_of(body.yielded, 1), first_size_);
      const auto next = merged(types_, yielded);
      std::vector<Type> collected(yielded.begin() + length(types_), yielded.end());
      for (Type& type : collected) {
        require(type.form == Form::tensor, "only tensors can be collected from its steps");
        type.form = Form::sequence;
      }
      if (!next) return with_first_step_apart(collected);
      if (std::exchange(types_, *next) != *next) continue;
      if (const auto results = loop_.stacks ? in_graph(flow_, loop_, counter(), body) : std::nullopt)
        return with_unchanged_states(*results);
      return as_action(std::move(body), collected);
    }
  }

 private:
  const Var& counter() const { return graph_.sizes[first_size_].variable; }

  /// A state that never changes is read where it lies, so weights stay weights. A counter follows from the
  /// step.
  Item as_seen_by_step(size_t state, const Item& parameter) const {
    const std::optional<int64_t>& increment = increments_[state];
    if (!increment) return parameter;
    const Value start = as_tensor(loop_.initial[state]);
    return *increment == 0 ? start : start + cast(whole(start, Sym(counter()) * *increment), start.dtype());
  }

  Recorded record(const Step& step) {
    return flow_.record_loop(first_size_, [&] {
      flow_.add_parameter({Form::tensor, DType::boolean, OpenShape()});
      parameters_.clear();
      Items states;
      for (size_t i = 0; i < types_.size(); ++i)
        states.push_back(as_seen_by_step(i, parameters_.emplace_back(flow_.add_parameter(carried_type(i)))));
      Items next = in_each_case(flow_, [&] { return step(counter(), states); });
      for (size_t i = 0; i < types_.size() && i + 1 < next.size(); ++i) {
        if (increments_[i] == 0) next[i + 1] = parameters_[i];
      }
      return next;
    });
  }

  /// In the place of a state that never changes, the loop carries a flag that nothing reads.
  Type carried_type(size_t state) const {
    return increments_[state] == 0 ? Type{Form::tensor, DType::boolean, OpenShape()} : types_[state];
  }

  /// Returns whether any is new.
  bool find_increments(const Recorded& body) {
    require(body.yielded.size() > types_.size(), "its graph has too few outputs");
    if (std::exchange(has_increments_, true)) return false;
    for (size_t i = 0; i < types_.size(); ++i)
      increments_[i] = increment_of(parameters_[i], body.yielded[i + 1]);
    const auto is_known = [](const std::optional<int64_t>& increment) { return increment.has_value(); };
    for (size_t i = 0; i < types_.size(); ++i) types_[i] = carried_type(i);
    return std::ranges::any_of(increments_, is_known);
  }

  Items with_unchanged_states(Items results) const {
    for (size_t i = 0; i < types_.size(); ++i) {
      if (increments_[i] == 0) results[i] = loop_.initial[i];
    }
    return results;
  }

  Items as_action(Recorded body, const std::vector<Type>& collected) {
    Action action{.kind = Action::Kind::loop,
                  .operands = {loop_.starts.id},
                  .numbers = {formula_of(loop_.most)},
                  .readings = {{.size = first_size_}},
                  .summary = "a loop"};
    const auto goes_on = body.yielded.empty() ? std::nullopt : folded_scalar(as_tensor(body.yielded[0]));
    const auto starts = folded_scalar(loop_.starts);
    const bool is_counted =
        goes_on && starts && !is_zero(*goes_on) && !is_zero(*starts) && loop_.most != largest_size;
    action.blocks.push_back(std::move(body.block));
    std::vector<Type> types{{Form::tensor, DType::boolean, OpenShape()}};
    for (size_t i = 0; i < types_.size(); ++i) {
      action.operands.push_back(increments_[i] == 0 ? loop_.starts.id : flow_.hold(loop_.initial[i]));
      types.push_back(types_[i]);
    }
    types.insert(types.end(), collected.begin(), collected.end());
    Items results = with_unchanged_states(part_of(flow_.emit(std::move(action), types), 1));
    for (size_t i = types_.size(); i < results.size() && loop_.stacks; ++i) {
      results[i] = joined(flow_, std::get<Sequence>(results[i]), 0, true,
                          is_counted ? std::optional(loop_.most) : std::nullopt);
    }
    return results;
  }

  /// For a state that changes its rank. What follows the loop then depends on whether it took a step, so that
  /// is assumed.
  Items with_first_step_apart(const std::vector<Type>& collected) {
    require<Unsupported>(loop_.stacks && peeled_ < most_axes,
                         "each step changes a state's type or its number of axes");
    const Sym takes_step = min(loop_.most, flow_.read_size(loop_.starts, 1));
    if (peeled_ < likely_peeled_steps ? !flow_.assume(takes_step - 1) : flow_.assume(-takes_step)) {
      graph_.expect(-takes_step, "a state changes its number of axes, and the number of steps varies");
      Items results = loop_.initial;
      for (const Type& type : collected) {
        Shape shape{0};
        for (const std::optional<Sym>& size : type.shape.value_or(OpenShape()))
          shape.push_back(size.value_or(0));
        results.emplace_back(full(graph_, shape, literal(type.dtype, 0.0)));
      }
      return results;
    }
    graph_.expect(takes_step - 1, "a state changes its number of axes, and the number of steps varies");
    const Items first = loop_.step(0, loop_.initial);
    const Loop rest{max(loop_.most - 1, 0), as_tensor(first[0]), part_of(first, 1, 1 + types_.size()),
                    [&](const Sym& step, const Items& states) { return loop_.step(step + 1, states); }};
    Items results = LoopImporter(flow_, rest, peeled_ + 1).run();
    for (size_t i = types_.size(); i < results.size(); ++i)
      results[i] = with_first_row(as_tensor(first[i + 1]), as_tensor(results[i]));
    return results;
  }

  /// If there are no other `rows`, their sizes may not be known, and are 0.
  Value with_first_row(Value first, Value rows) {
    require<Unsupported>(rows.rank() == first.rank() + 1,
                         "what its steps collect differs in its number of axes");
    Shape shape{rows.size(0)};
    for (const Sym& size : first.shape()) {
      const Sym& other = rows.size(length(shape));
      graph_.expect(max(min(size - other, other - size), -rows.size(0)),
                    "what its steps collect differs in shape");
      shape.push_back(size);
    }
    return concat({unsqueeze(first, {0}), map(graph_, shape, rows)}, 0);
  }

  FlowBuilder& flow_;
  Graph& graph_;
  const Loop& loop_;
  int peeled_;
  int first_size_ = length(graph_.sizes);  // which is the counter
  std::vector<Type> types_ = types_outside(loop_.initial, first_size_);
  std::vector<std::optional<int64_t>> increments_;
  bool has_increments_ = false;
  Items parameters_;  // of the latest import, by state
};

}  // namespace

Items repeat(FlowBuilder& flow, const Loop& loop) { return LoopImporter(flow, loop, 0).run(); }

Loop counted_loop(Graph& graph, const Sym& count, Items initial, const Step& step) {
  return {count, always(graph), std::move(initial), [&graph, step](const Sym& i, const Items& states) {
            return Items(always(graph)) + step(i, states);
          }};
}

}  // namespace strop::control
