#include <map>
#include <set>

#include "ir/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "sym/complexity.h"

namespace strop {
namespace {

/// Bounds the code of one kernel, and keeps this pass linear in the graph.
constexpr int most_operations = 160;
/// Padding is worth more, since storing it copies the tensor.
constexpr int most_padded_operations = 2 * most_operations;

/// Each view in a chain can multiply the size of its reader's indices, so one that would take them past this
/// is stored.
constexpr int most_index_atoms = 256;

/// A contraction picks its padded rows anew for each tap. With fewer channels than this to spread that over,
/// writing the padded tensor out once is cheaper.
constexpr int64_t channels_to_hide_padding = 16;

/// A float16 weight with fewer elements, such as a bias, is widened once: it takes little memory either way.
constexpr int64_t least_narrow_elements = 1 << 14;

// A tensor that is spread from smaller ones, as attention's mask is, is computed by each reader and never
// stored.

/// It is this many times the size of those that it is made from.
constexpr int64_t least_spread = 16;
/// It has this many elements, or two dynamic axes.
constexpr int64_t least_spread_elements = 1 << 20;
/// One of its elements costs no more than this.
constexpr int most_spread_operations = 24;

int operations_in(const Scalar& x) {
  int count = 0;
  visit(x, [&](const Scalar&) { ++count; });
  return count;
}

bool has_large_indices(const Scalar& body) {
  return any_part(body, [](const Scalar& x) { return has_more_atoms(x->indices, most_index_atoms); });
}

bool holds(const Scalar& x, int id) {
  return std::ranges::any_of(loads_in(x), [&](const Scalar& access) { return access->tensor == id; });
}

bool is_padding(const Scalar& body) {
  return body->op == Op::when && is_plain_load(body->operands[0]) && body->operands[1]->op == Op::literal;
}

bool is_shallow_contraction(const Node& node) {
  if (node.kind != NodeKind::contract || node.reduced.empty()) return false;
  const int64_t channels = hint_of(node.reduced.back());
  return channels > 1 && channels < channels_to_hide_padding;
}

/// Whether the reader should do this padding itself. A contraction of integers loads several values as one
/// word, and can pad those only with zeros.
bool can_pad(const Node& reader, const Scalar& padding) {
  const bool loads_words = reader.kind == NodeKind::contract && is_integer(reader.dtype);
  return !is_shallow_contraction(reader) && (!loads_words || pads_with_zeros(padding));
}

/// Whether `access` reads one of a few pieces that a map joins. Its kernel then computes each piece alone.
bool is_piece_of(const Node& reader, const Scalar& access, const Node& piece) {
  constexpr int64_t most_pieces = 4;
  const auto holds_piece = [&](const Scalar& x) {
    if (x->op != Op::when || !holds(x->operands[0], access->tensor)) return false;
    return std::ranges::all_of(axes_of(reader),
                               [&](const Var& axis) { return axis.extent == 1 || uses(x, axis); });
  };
  return hint_of(product(reader.shape)) <= most_pieces * hint_of(product(piece.shape)) &&
         any_part(reader.body, holds_piece);
}

/// Whether a scatter has many updates and no vectors, so that a map is faster outside it.
bool updates_one_by_one(const Node& scatter) {
  constexpr int64_t many_updates = 1 << 14;
  const std::vector<Sym>& indices = scatter.body->indices;
  return !indices.empty() && uses_kind({indices.back()}, VarKind::lookup) &&
         hint_of(product(scatter.reduced)) >= many_updates;
}

/// Decides from the last node back, so that each sees its readers in their final form. A value that is used
/// twice within one fused expression then counts as read once.
class Inliner {
 public:
  Inliner(Graph graph, Inline what)
      : graph_(std::move(graph)),
        what_(what),
        constants_(constant_nodes(graph_)),
        pinned_(pinned_nodes(graph_)),
        users_(users_of(graph_)),
        readers_(graph_.nodes.size()) {
    for (int id = 0; id < length(graph_.nodes); ++id) {
      if (graph_.nodes[id].kind != NodeKind::scatter || !updated_input(graph_, id)) continue;
      const Scalar& base = base_of_update(graph_.nodes[id].body);
      if (is_plain_load(base)) updates_[original_of(graph_, base->tensor)] = id;
    }
    for (const Node& node : graph_.nodes)
      behind_views_.push_back(node.kind == NodeKind::view ? behind_views_[node.body->tensor]
                                                          : length(behind_views_));
  }

  Graph run() {
    for (int id = length(graph_.nodes) - 1; id >= 0; --id) {
      if (!should_inline(id) || !try_to_inline(id)) note_loads(graph_.nodes[id].body, id);
    }
    return remove_dead_nodes(graph_);
  }

 private:
  void note_loads(const Scalar& body, int reader) {
    for (const Scalar& access : loads_in(body)) readers_[access->tensor].insert(reader);
  }

  bool should_inline(int id) const {
    const Node& node = graph_.nodes[id];
    if (!node.is_map() || node.is_row_major || pinned_[id] || must_precede_update(id)) return false;
    if (node.kind == NodeKind::view) return true;
    int accesses = 0;
    for (const int reader : readers_[id]) {
      for (const Scalar& access : loads_in(graph_.nodes[reader].body)) {
        if (access->tensor != id) continue;
        if (!access->operands.empty()) return false;  // its lookups belong to one load
        ++accesses;
      }
    }
    if (node.body->op == Op::literal) return true;
    if (what_ == Inline::views) return false;
    if (node.body->op == Op::index) return true;
    if (is_padding(node.body) &&
        !is_identity(graph_, node.body->operands[0], node)) {  // which is only a mask
      return std::ranges::all_of(readers_[id], [&](int reader) {
        return can_pad(graph_.nodes[reader], node.body) &&
               operations_in(graph_.nodes[reader].body) <= most_padded_operations;
      });
    }
    if (is_better_not_stored(id) || widens_stored_tensor(id) || widens_float16(id)) return true;
    const auto is_free = [&](int reader) { return is_free_in(reader, id); };
    const bool may_repeat = accesses == length(readers_[id]) && adjusts_stored_tensor(node);
    return (accesses == 1 || may_repeat) && std::ranges::all_of(readers_[id], is_free);
  }

  /// Whether it is a small part of an input, and would be read only once a scatter has updated that. Storing
  /// it lets the scatter work in place.
  bool must_precede_update(int id) const {
    const Node& node = graph_.nodes[id];
    return !updates_.empty() && std::ranges::any_of(loads_in(node.body), [&](const Scalar& access) {
      const int source = behind_views_[access->tensor];
      const auto update = updates_.find(source);
      return update != updates_.end() && id < update->second && !readers_[id].empty() &&
             *readers_[id].rbegin() >= update->second &&
             2 * hint_of(product(node.shape)) <= hint_of(product(graph_.nodes[source].shape));
    });
  }

  /// Whether it is large, read only by maps, and follows in a few operations from far smaller tensors.
  bool is_better_not_stored(int id) const {
    const Shape& shape = graph_.nodes[id].shape;
    const int64_t elements = hint_of(product(shape));
    const auto has_room = [&](int reader) {
      const Node& node = graph_.nodes[reader];
      return node.is_map() && operations_in(node.body) + most_spread_operations <= most_operations;
    };
    const auto free_axes = std::ranges::count(shape, false, &Sym::is_constant);
    int allowance = most_spread_operations;
    return (free_axes >= 2 || elements >= least_spread_elements) &&
           is_spread(id, elements / least_spread, allowance) && std::ranges::all_of(readers_[id], has_room);
  }

  /// Whether maps compute it from tensors of at most `small` elements, within the operations allowed.
  bool is_spread(int id, int64_t small, int& allowance) const {
    const Node& node = graph_.nodes[id];
    if (!node.is_map() || pinned_[id]) return false;
    allowance -= cost_of(node.body);
    return allowance >= 0 && std::ranges::all_of(loads_in(node.body), [&](const Scalar& access) {
             return access->operands.empty() &&
                    (hint_of(product(graph_.nodes[access->tensor].shape)) <= small ||
                     is_spread(access->tensor, small, allowance));
           });
  }

  /// Whether it is one cheap operation on a tensor that is stored anyway and on a smaller one, as x - mean(x)
  /// is. Each reader then does that for less than storing the result would cost.
  bool adjusts_stored_tensor(const Node& node) const {
    if (!contains(std::array{Op::add, Op::sub, Op::mul}, node.body->op)) return false;
    const Scalar& whole = node.body->operands[0];
    const Scalar& part = node.body->operands[1];
    return is_identity(graph_, whole, node) && part->op == Op::load &&
           (users_[whole->tensor].size() > 1 || graph_.nodes[whole->tensor].kind == NodeKind::input) &&
           hint_of(product(graph_.nodes[part->tensor].shape)) < hint_of(product(node.shape));
  }

  /// Whether it only widens a tensor that is stored anyway for a contraction, and no contraction reads the
  /// result.
  bool widens_stored_tensor(int id) const {
    const Node& node = graph_.nodes[id];
    const auto multiplies = [&](int reader) { return graph_.nodes[reader].kind == NodeKind::contract; };
    if (node.body->op != Op::cast || constants_[id] || std::ranges::any_of(readers_[id], multiplies))
      return false;
    const Scalar& narrow = node.body->operands[0];
    return is_plain_load(narrow) && size_of(narrow->dtype) < size_of(node.dtype) &&
           std::ranges::any_of(readers_[narrow->tensor], multiplies);
  }

  /// Whether it only widens float16 that is stored anyway, and its readers can do that as they load it: maps
  /// for an input, any but a contraction for a large weight, which then stays narrow, and attention for a
  /// cache.
  bool widens_float16(int id) const {
    const Node& node = graph_.nodes[id];
    if (node.body->op != Op::cast || node.dtype != DType::float32) return false;
    const Scalar& narrow = node.body->operands[0];
    if (!is_plain_load(narrow) || narrow->dtype != DType::float16) return false;
    const bool is_input = graph_.nodes[narrow->tensor].kind == NodeKind::input;
    const bool is_large_weight = constants_[id] && hint_of(product(node.shape)) >= least_narrow_elements;
    const NodeKind source = graph_.nodes[behind_views_[narrow->tensor]].kind;
    const bool may_be_cache = source == NodeKind::input || source == NodeKind::scatter;
    return std::ranges::all_of(readers_[id], [&](int reader) {
      const Node& user = graph_.nodes[reader];
      if (may_be_cache && user.kind == NodeKind::contract)
        return !holds(user.body->operands[0], id) && !is_constant(user.body->operands[0], constants_);
      return is_large_weight ? user.kind != NodeKind::contract : is_input && user.is_map();
    });
  }

  /// Whether `id` would be computed no more often inside this reader than it is alone.
  bool is_free_in(int reader_id, int id) const {
    const Node& node = graph_.nodes[id];
    const Node& reader = graph_.nodes[reader_id];
    if (operations_in(node.body) + operations_in(reader.body) > most_operations) return false;
    if (reader.kind == NodeKind::contract && constants_[id]) return is_packed_factor(reader, id);
    // A call that fails must do so before it writes to an input.
    if (reader.kind == NodeKind::scatter && may_fault(node.body) && updated_input(graph_, reader_id))
      return false;
    if (constants_[id] != constants_[reader_id]) return false;
    const std::vector<Scalar> loads = loads_in(reader.body);
    const Scalar& access = *std::ranges::find(loads, id, [](const Scalar& x) { return x->tensor; });
    std::vector<Var> axes = axes_of(reader);
    Sym reads = product(reader.reduced);
    if (reader.kind == NodeKind::sort) axes.pop_back();
    if (reader.kind == NodeKind::scatter) {  // its base runs over the result, and the rest over the updates
      const bool is_base = contains(loads_in(base_of_update(reader.body)), access);
      if (!is_base && updates_one_by_one(reader) && node.body->op != Op::cast) return false;
      if (!is_base) axes = reduce_axes_of(reader);
      reads = 1;
    }
    if (reader.is_map() && is_piece_of(reader, access, node)) return true;
    // Hints alone would miss a symbolic axis whose hint is 1.
    const auto is_broadcast = [&](const Var& axis) { return axis.extent != 1 && !uses(access, axis); };
    return hint_of(reads * product(extents_of(axes))) <= hint_of(product(node.shape)) &&
           std::ranges::none_of(axes, is_broadcast);
  }

  /// Whether `id` is only in the constant B operand, which is computed once, while it is packed.
  bool is_packed_factor(const Node& contraction, int id) const {
    const std::vector<Scalar>& factors = contraction.body->operands;
    return factors.size() == 2 && !holds(factors[0], id) && is_constant(factors[1], constants_);
  }

  /// It does so in all readers or in none.
  bool try_to_inline(int id) {
    std::map<int, Scalar> bodies;
    for (const int reader : readers_[id]) {
      const Scalar& before = graph_.nodes[reader].body;
      const Scalar& after = bodies[reader] = with_inlined(before, id);
      if (graph_.nodes[id].body->op != Op::literal && has_large_indices(after)) return false;
    }
    for (const auto& [reader, body] : bodies) take_over(reader, id, body);
    return true;
  }

  Scalar with_inlined(const Scalar& body, int id) const {
    const Node& node = graph_.nodes[id];
    return replace_loads(body, [&](const Scalar& access) {
      if (access->tensor != id) return access;
      Scalar value = substitute(node.body, pair_up(axes_of(node), access->indices));
      if (access->operands.empty()) return value;
      ScalarNode lookup = *access;  // of a view, so the value is one load, which takes the lookups over
      lookup.tensor = value->tensor;
      lookup.indices = value->indices;
      return Scalar(std::move(lookup));
    });
  }

  /// Gives the reader its body with node `id` inlined.
  void take_over(int reader, int id, const Scalar& body) {
    const Node& node = graph_.nodes[id];
    graph_.nodes[reader].body = body;
    note_loads(body, reader);
    if (node.kind != NodeKind::view && constants_[id] == constants_[reader])
      graph_.nodes[reader].layers = merged_layers(node.layers, graph_.nodes[reader].layers);
    // An index that is out of range is reported by the name of its kernel.
    std::string& name = graph_.nodes[reader].name;
    if (!node.body->limits.empty() && !name.starts_with(node.name)) name = node.name + " .. " + name;
  }

  Graph graph_;
  Inline what_;
  std::vector<bool> constants_;
  std::vector<bool> pinned_;
  std::vector<std::vector<int>> users_;  // before any inlining
  std::vector<std::set<int>> readers_;   // among the nodes decided so far, as they are now
  std::map<int, int> updates_;           // by a version of an input, the scatter that makes the next
  std::vector<int> behind_views_;        // by node
};

}  // namespace

Graph inline_nodes(const Graph& graph, Inline what) { return Inliner(graph, what).run(); }

}  // namespace strop
