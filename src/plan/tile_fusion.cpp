#include "plan/tile_fusion.h"

#include "base/interrupt.h"
#include "schedule/pipeline_cost.h"

namespace strop {
namespace {

/// LLVM's time grows faster than a kernel's length.
constexpr size_t most_stages_of_a_pipeline = 64;

/// A pipeline must save this many cycles, and this share of its groups' time, to be worth the model's doubt.
constexpr double least_saving = 3000;
constexpr double least_saved_share = 0.02;

/// For each thread.
constexpr std::array<int64_t, 13> tile_counts{1, 2, 3, 4, 6, 7, 8, 14, 16, 28, 32, 64, 128};
constexpr int64_t most_slab_vectors = 8;

struct Pipeline {
  TileFusion fusion{};
  double saving = 0;
};

/// Tiles that share a group's result out evenly, from a few large ones to many small ones.
std::vector<TileFusion> tiles_to_try(const AccessPattern& last, bool may_have_slab, const Target& target) {
  std::vector<int64_t> slabs{0};
  const int rank = length(last.order);
  const Sym channels = may_have_slab && rank > 1 ? last.extents[last.order.back()] : 0;
  for (int64_t slab = target.lanes; slab <= most_slab_vectors * target.lanes; slab += target.lanes) {
    if (channels.is_constant() && slab < channels.constant() && channels % slab == 0) slabs.push_back(slab);
  }
  std::set<TileFusion> all;
  int64_t outer = 1;
  for (int place = 0; place < rank && outer <= tile_counts.back() * target.threads; ++place) {
    const Sym& extent = last.extents[last.order[place]];
    const int64_t size = std::max<int64_t>(hint_of(extent), 1);
    std::set<int64_t> bands{1, size};
    for (const int64_t count : tile_counts)
      bands.insert(ceil_div(size, ceil_div(count * target.threads, outer)));
    const bool is_innermost = place == rank - 1 && !last.group->works_by_rows();
    for (const int64_t band : extent.is_constant() ? bands : std::set<int64_t>{1}) {
      for (const int64_t slab : is_innermost ? std::vector<int64_t>{0} : slabs) {
        const int64_t whole_vectors = is_innermost ? round_up(band, target.lanes) : band;
        all.insert({0, place, static_cast<int>(std::min<int64_t>(whole_vectors, INT32_MAX)),
                    static_cast<int>(slab)});
      }
    }
    outer *= size;
  }
  return {all.begin(), all.end()};
}

/// A run of neighbouring groups that may all be parts of pipelines.
class Chain {
 public:
  Chain(const Fused& model, const ResultUses& uses, const Noise& noise, int first)
      : model_(model), uses_(uses), noise_(noise), first_(first) {}

  void add(const Group& group, const Workload& work, const Schedule& schedule) {
    patterns_.emplace_back(group);
    costs_.emplace_back(group, work, schedule, model_.setting.target);
  }

  /// Cuts it into pipelines and lone groups, by dynamic programming.
  void solve(std::vector<Choice>& choices) const {
    std::vector<Pipeline> best(patterns_.size() +
                               1);  // for the first n groups: the last pipeline, and all savings
    for (int last = 0; last < length(patterns_); ++last) {
      poll_interrupt();
      best[last + 1] = {{}, best[last].saving};
      for (int first = last - 1; first >= std::max(last - most_producers, 0) && can_extend(first, last);
           --first) {
        const Pipeline own = best_pipeline(first, last);
        if (own.saving > 0 && own.saving + best[first].saving > best[last + 1].saving)
          best[last + 1] = {own.fusion, own.saving + best[first].saving};
      }
    }
    for (int end = length(patterns_); end > 0; end -= best[end].fusion.producers + 1)
      choices[first_ + end - 1].schedule.fusion = best[end].fusion;
  }

 private:
  /// Whether the group feeds the run after it, or is a sibling of its last.
  bool can_extend(int first, int last) const {
    const Group& group = *patterns_[first].group;
    const int node = group.tensors[group.result()].node;
    const auto shares_operand = [&](const auto& entry) {
      return patterns_[last].reads.contains(entry.first);
    };
    bool is_read = costs_[first].column >= 0 && costs_[last].column >= 0 &&
                   std::ranges::any_of(patterns_[first].reads, shares_operand);
    size_t stages = group.stages.size();
    for (int i = first + 1; i <= last; ++i) {
      stages += patterns_[i].group->stages.size();
      if (stages > most_stages_of_a_pipeline) return false;
      is_read = is_read || patterns_[i].reads.contains(node);
    }
    return is_read;
  }

  Pipeline best_pipeline(int first, int last) const {
    const Target& target = model_.setting.target;
    const auto patterns = std::span(patterns_).subspan(first, last + 1 - first);
    const auto costs = std::span(costs_).subspan(first, last + 1 - first);
    const double apart = cycles_apart(costs, target) * (noise_ ? noise_() : 1);
    const double bar = apart - std::max(least_saving, least_saved_share * apart);
    double floor = 0;
    for (const PartCost& part : costs) floor += part.cycles / target.threads;
    Pipeline best;
    if (floor * (1 + least_saved_share) >= bar) return best;
    // A slab of a contraction's columns needs all channels of its A operand, which would be computed for
    // each.
    const bool may_have_slab =
        costs.back().column < 0 || patterns.back().extents == patterns.end()[-2].extents;
    const std::vector<bool> is_stored = uses_.outlasting(first_ + first, first_ + last);
    for (TileFusion fusion : tiles_to_try(patterns.back(), may_have_slab, target)) {
      fusion.producers = last - first;
      const std::optional<Tiles> tiles = infer_regions(patterns, is_stored, fusion, Which::first);
      if (!tiles) continue;
      const double saving =
          bar - cycles_in_tiles(costs, patterns, is_stored, *tiles, model_.setting) * (noise_ ? noise_() : 1);
      if (saving > best.saving) best = {fusion, saving};
    }
    return best;
  }

  const Fused& model_;
  const ResultUses& uses_;
  const Noise& noise_;
  int first_;  // among the model's groups
  std::vector<AccessPattern> patterns_;
  std::vector<PartCost> costs_;
};

}  // namespace

ResultUses::ResultUses(const Fused& model) {
  std::map<int, int> readers;  // the last, by node
  for (int i = 0; i < length(model.groups); ++i) {
    for (const GroupTensor& tensor : model.groups[i].tensors) readers[tensor.node] = i;
  }
  const std::vector<bool> pinned = pinned_nodes(model.graph);
  for (const Group& group : model.groups) {
    const int node = group.tensors[group.result()].node;
    last_reader_.push_back(pinned[node] ? length(model.groups) : readers[node]);
  }
}

std::vector<bool> ResultUses::outlasting(int first, int last) const {
  std::vector<bool> flags;
  for (int i = first; i <= last; ++i) flags.push_back(last_reader_[i] > last);
  return flags;
}

bool may_join_pipeline(const Group& group, const Choice& choice, const Setting& setting) {
  return !setting.target.gpu && setting.opt_level >= 2 && choice.schedule.layouts == LayoutPair() &&
         can_be_nested(group);
}

std::vector<Choice> with_pipelines(const Fused& model, std::vector<Choice> choices, const Noise& noise) {
  choices = without_pipelines(std::move(choices));
  const ResultUses uses(model);
  const std::vector<const Task*> tasks = tasks_by_group(model);
  for (int first = 0, end = 0; first < length(model.groups); first = ++end) {
    while (end < length(model.groups) && may_join_pipeline(model.groups[end], choices[end], model.setting))
      ++end;
    if (end - first < 2) continue;
    Chain chain(model, uses, noise, first);
    for (int i = first; i < end; ++i) chain.add(model.groups[i], tasks[i]->work, choices[i].schedule);
    chain.solve(choices);
  }
  return choices;
}

std::vector<Choice> without_pipelines(std::vector<Choice> choices) {
  for (Choice& choice : choices) choice.schedule.fusion = {};
  return choices;
}

}  // namespace strop
