#include "import/control/static_loop.h"

#include "import/control/trip_count.h"
#include "ops/recurrent.h"
#include "ops/shape.h"

namespace strop::control {
namespace {

using namespace ops;

/// What is kept for every step may be this many times what a step reads and collects.
constexpr int64_t most_kept_per_datum = 64;

/// Whether sign × e is concave in the counter, so that it is least in the first or the last step.
bool is_concave(const Sym& e, const Var& counter, int64_t sign) {
  return std::ranges::all_of(e.terms(), [&](const Term& term) {
    const Sym own = to_sym(term);
    if (stride_of(own, counter)) return true;
    const Atom& atom = *term.factors[0];
    const int64_t inner = term.coefficient > 0 ? sign : -sign;
    return term.factors.size() == 1 && atom.kind == (inner > 0 ? Atom::Kind::minimum : Atom::Kind::maximum) &&
           is_concave(atom.left, counter, inner) && is_concave(atom.right, counter, inner);
  });
}

int64_t elements_of(const Node& node) { return hint_of(product(node.shape)); }

class StaticLoop {
 public:
  StaticLoop(FlowBuilder& flow, const Loop& loop, const Var& counter, const Recorded& step)
      : flow_(flow), graph_(flow.graph), loop_(loop), counter_(counter), step_(step) {
    for (const int id : step.block.parameters) varying_[id] = Varies::with_states;
    for (int id = step.block.first_node; id < length(graph_.nodes); ++id) classify(id);
  }

  std::optional<Items> run() {
    const std::vector<int>& yielded = step_.block.actions.back().operands;
    const size_t states = loop_.initial.size();
    int64_t kept = 0;
    int64_t collected = 0;
    for (size_t i = 1; i < yielded.size(); ++i)
      (i <= states ? kept : collected) += elements_of(graph_.nodes[yielded[i]]);
    data_ += collected;
    if (!is_plain_ || kept > most_kept_per_datum * data_) return std::nullopt;
    const auto count = trip_count(flow_, loop_.most, loop_.starts, {&graph_, yielded[0]}, counter_,
                                  [&](int id) { return varying_.contains(id); });
    if (!count || count->steps == 0 || !holds_in_all_steps(*count)) return std::nullopt;
    count_ = count->steps;
    // A loop may go round a small table any number of times.
    if (kept > most_kept_per_datum * collected && !flow_.assume(rows_read_ - count_)) return std::nullopt;

    std::vector<Value> initial;
    for (size_t i = 1; i < yielded.size(); ++i) {
      const Value next{&graph_, yielded[i]};
      const bool is_carried = i <= states && yielded[i] != step_.block.parameters[i];
      const Value zeros = full(graph_, next.shape(), literal(next.dtype(), 0.0));
      initial.push_back(unsqueeze(is_carried ? as_tensor(loop_.initial[i - 1]) : zeros, {0}));
    }
    Items results;
    for (const Value history : ops::loop(count_, initial, std::bind_front(&StaticLoop::copy_step, this))) {
      const bool is_state = results.size() < states;
      Shape shape = history.shape();
      shape[0] = is_state ? 1 : count_;
      const Value rows = map(graph_, shape, [&](Index i) {
        i[0] = is_state ? count_ : i[0] + 1;
        return history(i);
      });
      results.emplace_back(is_state ? squeeze(rows, {0}) : rows);
    }
    return results;
  }

 private:
  enum class Varies : uint8_t { with_step, with_states };

  bool uses_counter(const Node& node) const { return sizes_in(node).contains(counter_.id); }

  void classify(int id) {
    const Node& node = graph_.nodes[id];
    const bool is_shaped_by_step =
        sizes_in(node.shape).contains(counter_.id) || sizes_in(node.reduced).contains(counter_.id);
    is_plain_ = is_plain_ && !is_shaped_by_step && node.kind != NodeKind::loop;
    std::optional<Varies> varies = uses_counter(node) ? std::optional(Varies::with_step) : std::nullopt;
    const auto follows_step = [&](const Scalar& x) {
      return x->op == Op::load && varying_.contains(x->tensor) && varying_[x->tensor] == Varies::with_step;
    };
    for (const Scalar& access : loads_in(node.body)) {
      if (varying_.contains(access->tensor)) {
        varies = std::max(varies, std::optional(varying_[access->tensor]));
      } else if (uses(access, counter_) || any_part(access, follows_step)) {
        data_ += elements_of(node);  // it is this step's row of a tensor
        for (const Sym& size : graph_.nodes[access->tensor].shape) rows_read_ = max(rows_read_, size);
      }
    }
    if (varies) varying_[id] = *varies;
  }

  /// Moves the step's conditions ahead of the loop. False if one cannot be had there.
  bool holds_in_all_steps(const TripCount& count) {
    const auto throughout = [&](const Sym& margin) -> std::optional<Sym> {
      if (!uses(margin, counter_)) return margin;
      if (!is_concave(margin, counter_, 1)) return std::nullopt;
      const auto at = [&](const Sym& step) { return substitute(margin, {{counter_, step}}); };
      return max(min(at(0), at(count.steps - 1)), -count.steps);
    };
    for (const Sym& margin : count.margins) {
      const std::optional<Sym> all = throughout(margin);
      if (!all || !flow_.assume(*all)) return false;
    }
    return std::ranges::all_of(step_.conditions, [&](const Check& condition) {
      const std::optional<Sym> all = throughout(condition.margin);
      if (all && !flow_.can_assume()) graph_.expect(*all, condition.message);
      return all && (!flow_.can_assume() || flow_.assume(*all));
    });
  }

  /// Whether it and what it follows from can be computed for all steps at once, in moderate memory.
  bool can_batch(int id) {
    if (!varying_.contains(id)) return true;
    if (const auto known = can_batch_.find(id); known != can_batch_.end()) return known->second;
    const Node& node = graph_.nodes[id];
    return can_batch_[id] = varying_[id] == Varies::with_step && (node.is_map() || node.is_reduction()) &&
                            node.rank() < most_axes && elements_of(node) <= most_kept_per_datum * data_ &&
                            std::ranges::all_of(
                                loads_in(node.body), [&](const Scalar& x) { return can_batch(x->tensor); });
  }

  /// The node with the steps as its first axis.
  Value batched(int id) {
    if (batched_.contains(id)) return batched_.at(id);
    Node node = graph_.nodes[id];
    const std::vector<Var> before = axes_of(node);
    node.shape.insert(node.shape.begin(), count_);
    const Index after = as_indices(axes_of(node));
    Substitution moved = pair_up(before, {after.begin() + 1, after.end()});
    moved.emplace_back(counter_, after[0]);
    node.body = replace_loads(substitute(node.body, moved), [&](const Scalar& access) {
      if (!varying_.contains(access->tensor)) return access;
      ScalarNode wider = *access;
      wider.tensor = batched(access->tensor).id;
      wider.indices.insert(wider.indices.begin(), after[0]);
      return Scalar(std::move(wider));
    });
    return batched_[id] = {&graph_, graph_.add(std::move(node))};
  }

  /// The recorded nodes again, on the graph's own step and states.
  std::vector<Value> copy_step(const Sym& step, const std::vector<Value>& states) {
    std::map<int, int> copies;
    const auto copy_of = [&](int id) { return copies.contains(id) ? copies[id] : id; };
    const std::vector<int>& parameters = step_.block.parameters;
    for (size_t i = 1; i < parameters.size(); ++i) copies[parameters[i]] = squeeze(states[i - 1], {0}).id;
    for (const auto& [id, varies] : varying_) {
      Node node = graph_.nodes[id];
      if (node.kind == NodeKind::input) continue;
      if (can_batch(id) && node.is_reduction()) {  // in order, so that `can_batch` need not recurse far
        const Value all = batched(id);
        copies[id] = map(graph_, node.shape, [&](Index i) {
                       i.insert(i.begin(), step);
                       return all(i);
                     }).id;
        continue;
      }
      node.body = renumber_tensors(substitute(node.body, {{counter_, step}}), copy_of);
      copies[id] = graph_.add(std::move(node));
    }
    std::vector<Value> next;
    for (const int id : std::span(step_.block.actions.back().operands).subspan(1))
      next.push_back(unsqueeze({&graph_, copy_of(id)}, {0}));
    return next;
  }

  FlowBuilder& flow_;
  Graph& graph_;
  const Loop& loop_;
  Var counter_;
  const Recorded& step_;
  std::map<int, Varies> varying_;  // by node
  bool is_plain_ = true;
  int64_t data_ = 0;  // the elements that one step reads or collects
  Sym rows_read_;     // the longest axis of the tensors that the steps go through
  Sym count_;
  std::map<int, bool> can_batch_;
  std::map<int, Value> batched_;
};

}  // namespace

std::optional<Items> in_graph(FlowBuilder& flow, const Loop& loop, const Var& counter, const Recorded& step) {
  const auto is_tensor = [](const Item& item) { return std::holds_alternative<Value>(item); };
  if (step.block.actions.size() > 1 || step.yielded.size() < 2 ||
      !std::ranges::all_of(step.yielded, is_tensor))
    return std::nullopt;
  return StaticLoop(flow, loop, counter, step).run();
}

}  // namespace strop::control
