#include "passes/cut_segments.h"

#include <map>
#include <ranges>

#include "ir/loops.h"
#include "ir/ports.h"
#include "sym/formula_of.h"

namespace strop {
namespace {

using Ids = std::set<int>;

static_assert(most_carried_axes <= most_axes);

/// A size that an action has read may be no axis of any tensor. So the segment's first input, which is empty,
/// gets an axis for each, and further inputs take those that do not fit. Returns their shapes, end to end.
std::vector<Formula> carry_sizes(Graph& segment, const Ids& sizes) {
  std::vector<Formula> numbers{formula_of(0)};
  int carrier = 0;
  for (const int size : sizes) {
    if (numbers.size() % most_carried_axes == 0) {
      carrier = segment.add_input("sizes", DType::boolean, {0}, {0});
      numbers.push_back(formula_of(0));
    }
    Node& node = segment.nodes[carrier];
    node.order.push_back(node.rank());
    numbers.push_back(formula_of(node.shape.emplace_back(segment.sizes[size].variable)));
  }
  return numbers;
}

class Cutter {
 public:
  explicit Cutter(const Draft& draft)
      : graph_(draft.graph),
        orders_(draft.orders),
        sources_(graph_.nodes.size()),
        users_(graph_.nodes.size()),
        is_free_(graph_.nodes.size()),
        is_ready_(graph_.nodes.size()),
        result_{draft.flow, {}} {
    for (const Action& action : draft.flow.main.actions) add_operands(action, operands_);
    std::map<int, std::vector<int>> loops;  // by step
    for (int id = 0; id < length(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      for (const Scalar& access : loads_in(node.body)) sources_[id].push_back(access->tensor);
      is_ready_[id] = node.kind == NodeKind::input;
      is_free_[id] = node.kind != NodeKind::input && node.kind != NodeKind::carried &&
                     std::ranges::all_of(sources_[id], [&](int source) { return is_free_[source]; });
      if (node.kind == NodeKind::loop) loops[parts_of_loop(node).step].push_back(id);
    }
    for (const auto& [step, members] : loops) {  // which advance together, so each needs the others
      for (const int id : members) sources_[parts_of_loop(graph_.nodes[id]).carried] = members;
    }
    for (const int id : reached_from(operands_, [](int) { return true; })) {
      for (const int source : sources_[id]) users_[source].push_back(id);
    }
  }

  Segments run() {
    Flow& flow = result_.flow;
    cut(flow.main);
    settle_registers(flow);
    flow.signature.sizes = size_ranges(graph_);
    return std::move(result_);
  }

 private:
  /// `starts`, and the sources of each node that is reached and `is_passed`.
  Ids reached_from(const Ids& starts, const std::function<bool(int)>& is_passed) const {
    Ids reached;
    for (std::vector<int> open(starts.begin(), starts.end()); !open.empty();) {
      const int id = open.back();
      open.pop_back();
      if (reached.insert(id).second && is_passed(id))
        open.insert(open.end(), sources_[id].begin(), sources_[id].end());
    }
    return reached;
  }

  /// Such a node is computed again wherever it is needed, and not passed on: it costs nothing, or it follows
  /// from weights and sizes and so may be prepared.
  bool is_repeated(int id) const { return is_free_[id] || graph_.nodes[id].kind == NodeKind::view; }

  /// What must lie in registers before the action: its operands, and what its blocks use from outside.
  Ids needs_of(const Action& action) const {
    Ids direct;
    add_operands(action, direct);
    const int first = action.blocks.empty() ? length(graph_.nodes) : action.blocks[0].first_node;
    const auto is_computed_inside = [&](int id) {
      return id >= first || (is_repeated(id) && !direct.contains(id));
    };
    Ids needs = reached_from(direct, is_computed_inside);
    std::erase_if(needs, [&](int id) {
      return is_ready_[id] || (!contains(action.operands, id) && is_computed_inside(id));
    });
    return needs;
  }

  void cut(Block& block) {
    std::vector<int> made;
    for (Action& action : std::exchange(block.actions, {})) {
      if (const Ids needs = needs_of(action); !needs.empty()) {
        Action& run = block.actions.emplace_back(run_of(needs));
        std::swap(run.checks, action.checks);
        made.insert(made.end(), run.results.begin(), run.results.end());
      }
      for (Block& inner : action.blocks) cut(inner);
      block.actions.push_back(std::move(action));
    }
    for (const int id : made) is_ready_[id] = false;  // its registers end with the block
  }

  /// The needs, and whatever else a later segment would have to compute again.
  Ids results_among(const Ids& members, Ids results) const {
    Ids wanted_later;
    for (const int id : std::views::reverse(members)) {
      if (is_free_[id] || is_ready_[id]) continue;
      const auto is_later = [&](int user) { return !members.contains(user) || wanted_later.contains(user); };
      if (operands_.contains(id)) results.insert(id);
      if (results.contains(id) || std::ranges::none_of(users_[id], is_later)) continue;
      (is_repeated(id) ? wanted_later : results).insert(id);
    }
    return results;
  }

  /// Usually row-major for what an action reads or writes. Between two runs the compiler chooses.
  std::vector<int> order_of(int id) const {
    const Node& node = graph_.nodes[id];
    if (node.kind == NodeKind::input) return node.order;
    if (orders_.contains(id)) return orders_.at(id);
    return operands_.contains(id) ? first_integers(node.rank()) : std::vector<int>();
  }

  /// Adds the segment that computes `needs`, and returns the action that runs it.
  Action run_of(const Ids& needs) {
    const auto is_computed = [&](int id) { return !is_ready_[id] || is_free_[id]; };
    const Ids members = reached_from(needs, is_computed);
    Action run{.program = length(result_.graphs)};
    Graph& segment = result_.graphs.emplace_back();
    segment.segment = run.program;
    segment.sizes = graph_.sizes;
    segment.weight_count = graph_.weight_count;
    segment.add_input("sizes", DType::boolean, {0}, {0});
    std::map<int, int> places;
    Ids sizes;
    Ids steps;
    for (const int id : members) {
      Node node = graph_.nodes[id];
      if (is_computed(id)) {
        node.body = renumber_tensors(node.body, [&](int source) { return places.at(source); });
        if (node.kind == NodeKind::loop) steps.insert(parts_of_loop(node).step);
        places[id] = segment.add(std::move(node));
      } else {
        places[id] = segment.add_input(node.name, node.dtype, node.shape, order_of(id));
        run.operands.push_back(id);
      }
      sizes.merge(sizes_in(segment.nodes.back()));
    }
    for (const int step : steps) sizes.erase(step);
    run.numbers = carry_sizes(segment, sizes);
    for (const int id : results_among(members, needs)) {
      segment.outputs.push_back({graph_.nodes[id].name, places[id], order_of(id)});
      run.results.push_back(id);
      is_ready_[id] = true;
    }
    run.outputs.assign(run.results.size(), -1);
    return run;
  }

  const Graph& graph_;
  const std::map<int, std::vector<int>>& orders_;
  std::vector<std::vector<int>> sources_;
  std::vector<std::vector<int>> users_;  // those that some action needs
  std::vector<bool> is_free_;            // it follows from weights and sizes
  std::vector<bool> is_ready_;           // it lies in a register
  Ids operands_;                         // of any action
  Segments result_;
};

}  // namespace

Segments cut_segments(const Draft& draft) {
  if (!draft.is_static()) return Cutter(draft).run();
  Flow flow = draft.flow;
  Action run{.operands = flow.main.parameters, .outputs = std::vector(flow.outputs.size(), -1)};
  for (int output = 0; output < length(flow.outputs); ++output)
    run.results.push_back(length(draft.graph.nodes) + output);
  flow.main.actions = {run, {.kind = Action::Kind::yield, .operands = run.results}};
  settle_registers(flow);
  return {std::move(flow), {draft.graph}};
}

}  // namespace strop
