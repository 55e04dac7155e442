#include "kernel/borders.h"

#include "kernel/access.h"

namespace strop {
namespace {

constexpr size_t most_pieces = 256;
/// The pieces' code may be this many times the whole's, and this much more.
constexpr int most_growth = 3;
constexpr int free_cost = 200;
/// A window's interior pays for two more copies of its code if it has this many vectors.
constexpr int64_t fewest_vectors_of_a_window = 6;

void visit_atoms(const Sym& e, const std::function<void(const Atom&)>& visitor) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::Kind::variable) continue;
      visitor(*atom);
      visit_atoms(atom->left, visitor);
      visit_atoms(atom->right, visitor);
    }
  }
}

const Scalar& body_of(const Stage& stage) { return stage.term ? stage.term : stage.stores[0].value; }

/// The positions within an axis at which a stage starts to read otherwise.
class Borders {
 public:
  Borders(const Stage& stage, const Var& axis) : stage_(stage), axis_(axis) {
    visit(body_of(stage), [&](const Scalar& x) {
      const size_t before = positions.size();
      for (const Sym& index : x->indices) {
        if (x->op == Op::when && add_sign_change(index)) ++choices;
        if (x->op == Op::load) visit_atoms(index, [&](const Atom& atom) { add_bend(atom); });
      }
      gathers = gathers || (x->op == Op::load && positions.size() > before);
    });
    std::ranges::sort(positions, {}, hint_of);
  }

  std::vector<Sym> positions;
  int choices = 0;       ///< conditions that change at one
  bool gathers = false;  ///< an index bends at one, so that a vector's elements are no run

 private:
  bool add(const Sym& position) {
    const auto is_axis = [](const Var& variable) { return variable.kind != VarKind::size; };
    if (any_variable(position, is_axis) || position == 0 || position == axis_.extent ||
        !never_negative(position) || !never_negative(axis_.extent - position))
      return false;
    positions.push_back(position);
    return true;
  }

  /// Where `margin` starts or stops being at least 0 for all of a window's taps.
  bool add_sign_change(Sym margin) {
    for (const Var& tap : stage_.reduced) {
      const Sym step = stride_of(margin, tap).value_or(0);
      margin = substitute(margin, {{tap, step.constant() > 0 ? 0 : tap.extent - 1}});
    }
    const std::optional<Sym> step = stride_of(margin, axis_);
    return (step == 1 && add(axis_ - margin)) || (step == -1 && add(margin + axis_ + 1));
  }

  void add_bend(const Atom& atom) {
    if (atom.kind == Atom::Kind::modulo) {
      if (stride_of(atom.left, axis_) == 1 && never_negative(3 * atom.right - axis_.extent)) {
        const Sym first = (axis_ - atom.left) % atom.right;
        if (!add(first)) add(first + atom.right);
      }
    } else if (atom.kind != Atom::Kind::divide) {
      // A mirror's two sides part twice as fast.
      const Sym gap = atom.left - atom.right;
      const int64_t step = stride_of(gap, axis_).value_or(0).constant();
      if (step != 0 && std::abs(step) <= 2) add_sign_change((step > 0 ? gap : -gap) / std::abs(step));
    }
  }

  const Stage& stage_;
  Var axis_;
};

/// The greatest number up to `most` that the stage's loads divide the axis by, and that divides its extent.
int64_t period_of(const Stage& stage, const Var& axis, int64_t most) {
  int64_t period = 1;
  const auto consider = [&](const Atom& atom) {
    const bool divides = atom.kind == Atom::Kind::divide || atom.kind == Atom::Kind::modulo;
    if (divides && stride_of(atom.left, axis) == 1 && atom.right.is_constant() &&
        atom.right.constant() <= most && axis.extent % atom.right == 0)
      period = std::max(period, atom.right.constant());
  };
  for (const Scalar& access : loads_in(body_of(stage))) visit_atoms(access->indices[0], consider);
  return period;
}

void add_pieces(KernelBuilder& builder, const Stage& stage, size_t place, std::vector<Stage>& pieces) {
  const Var axis = stage.axes[place];
  const std::vector<Sym> positions = Borders(stage, axis).positions;
  if (positions.empty() || pieces.size() > most_pieces) {
    pieces.push_back(stage);
    return;
  }
  const Sym& middle = positions[positions.size() / 2];
  for (const auto& [first, end] : {std::pair(Sym(0), middle), std::pair(middle, axis.extent)}) {
    const Var own = builder.local(end - first);
    Stage piece = substitute(stage, {{axis, first + own}});
    piece.axes[place] = own;
    add_pieces(builder, piece, place, pieces);
  }
}

}  // namespace

std::vector<Stage> split_at_borders(KernelBuilder& builder, const Stage& stage, const Var& axis) {
  if (stage.order != Order::at_end || stage.stores.size() != 1 || !stage.first.empty()) return {stage};
  const Borders borders(stage, axis);
  const bool is_last = axis == stage.axes.back();
  const int64_t extent = hint_of(axis.extent);
  const auto depends_on_axis = [&](const Scalar& access) { return uses(access, axis); };
  const bool joins = borders.choices > 0 && std::ranges::count_if(loads_in(stage), depends_on_axis) > 1;
  const bool pays = stage.term
                        ? is_last && extent >= fewest_vectors_of_a_window * builder.target.lanes &&
                              !axis_across(stage, builder.target.lanes)
                        : (is_last ? extent > longest_interleaved_axis && (joins || borders.gathers) : joins);
  if (!pays) return {stage};
  std::vector<Stage> pieces;
  add_pieces(builder, stage, std::ranges::find(stage.axes, axis) - stage.axes.begin(), pieces);
  int cost = 0;
  for (const Stage& piece : pieces) cost += cost_of(body_of(piece));
  return cost <= most_growth * cost_of(body_of(stage)) + free_cost ? pieces : std::vector{stage};
}

Stage with_unrolled_choice(Stage stage) {
  constexpr int64_t most_choices = 16;
  constexpr double least_sharing = 1.5;  // the pieces' loads for each load of the whole
  if (stage.kind() != StageKind::map || stage.stores.size() != 1 || !stage.first.empty()) return stage;
  const auto is_choice = [&](const Var& axis) {
    return axis != stage.axes.back() && axis.extent.is_constant() && axis.extent.constant() <= most_choices &&
           Borders(stage, axis).choices > 0 &&
           std::ranges::none_of(loads_in(stage), [&](const Scalar& access) { return uses(access, axis); });
  };
  const auto axis = std::ranges::find_if(stage.axes, is_choice);
  if (axis == stage.axes.end()) return stage;
  std::vector<Store> stores;
  for (int64_t i = 0; i < axis->extent.constant(); ++i)
    stores.push_back(substitute(stage, {{*axis, i}}).stores[0]);
  // Pieces that share nothing are better written one after the other.
  size_t loads = 0;
  for (const Store& store : stores) loads += loads_in(store.value).size();
  if (static_cast<double>(loads) <= least_sharing * length(loads_in(stage))) return stage;
  stage.axes.erase(axis);
  stage.stores = std::move(stores);
  return stage;
}

Stage with_unflattened_terms(KernelBuilder& builder, Stage stage) {
  if (stage.kind() != StageKind::reduce || segment_length(stage)) return stage;
  for (size_t i = 0; i < stage.reduced.size(); ++i) {
    const Var axis = stage.reduced[i];
    const int64_t period = period_of(stage, axis, INT64_MAX);
    if (period == 1 || axis.extent == period) continue;
    const Var quotient = stage.reduced[i] = builder.local(axis.extent / period);
    stage.reduced.push_back(builder.local(period));
    stage = substitute(stage, {{axis, Sym(quotient) * period + stage.reduced.back()}});
    const Scalar first = loads_in(stage.term).front();
    std::ranges::stable_sort(stage.reduced, std::greater(),
                             [&](const Var& each) { return typical_stride(first->indices[0], each); });
    return with_unflattened_terms(builder, std::move(stage));
  }
  return stage;
}

Stage with_unflattened_axes(KernelBuilder& builder, Stage stage) {
  if ((stage.kind() != StageKind::map && stage.kind() != StageKind::reduce) || stage.stores.empty())
    return stage;
  const int64_t lanes = builder.target.lanes;
  for (int i = length(stage.axes) - 1; i >= 0; --i) {
    const Var axis = stage.axes[i];
    const int64_t period = period_of(stage, axis, INT64_MAX);
    const bool fills_vectors = i + 1 < length(stage.axes) ? period >= lanes : period % lanes == 0;
    if (!fills_vectors || period == 1 || axis.extent == period) continue;
    const Var quotient = stage.axes[i] = builder.local(axis.extent / period);
    const Var remainder = *stage.axes.insert(stage.axes.begin() + i + 1, builder.local(period));
    stage = substitute(stage, {{axis, Sym(quotient) * period + remainder}});
  }
  return stage;
}

Stage with_spread_tables(KernelBuilder& builder, Stage stage) {
  constexpr int64_t fewest_reads = 64;
  if (stage.kind() != StageKind::map || stage.axes.empty()) return stage;
  const int64_t points = hint_of(product(extents_of(stage.axes)));
  for (const Scalar& access : loads_in(stage)) {
    std::vector<Var> axes = stage.axes;
    std::erase_if(axes, [&](const Var& axis) { return !uses(access, axis); });
    const auto guards = [&](const Scalar& x) { return x->op == Op::when && contains(loads_in(x), access); };
    const auto is_guarded = [&](const Store& store) {
      return !store.conditions.empty() || any_part(store.value, guards);
    };
    if (!is_plain_load(access) || stride_of(access->indices[0], stage.axes.back()) ||
        fewest_reads * hint_of(product(extents_of(axes))) > points ||
        std::ranges::any_of(stage.stores, is_guarded))
      continue;
    const Scalar spread = load(builder.add_buffer(Storage::shared, product(extents_of(axes)), access->dtype),
                               access->dtype, {flatten(as_indices(axes), extents_of(axes))});
    builder.add_loops({.axes = axes, .stores = {{spread->tensor, spread->indices, access}}}, default_grain,
                      false);
    change_expressions(stage, [&](const Scalar& x) {
      return replace_loads(x, [&](const Scalar& other) { return other == access ? spread : other; });
    });
  }
  return stage;
}

Stage split_into_phases(KernelBuilder& builder, const Stage& stage) {
  if (stage.kind() != StageKind::map || stage.axes.empty() || !stage.first.empty()) return stage;
  const Var axis = stage.axes.back();
  const int64_t period = period_of(stage, axis, longest_interleaved_axis);
  if (period == 1) return stage;
  const Var quotient = builder.local(axis.extent / period);
  const Var phase = builder.local(period);
  Stage phased = substitute(stage, {{axis, Sym(quotient) * period + phase}});
  phased.axes.back() = quotient;
  phased.axes.push_back(phase);
  return interleaves(phased, builder.target.lanes) ? phased : stage;
}

}  // namespace strop
