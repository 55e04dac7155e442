#include "driver/precision_search.h"

namespace strop {
namespace {

/// Of what a run of rungs promises to save.
constexpr double tolerated_shortfall = 0.1;
constexpr int most_rounds = 3;

/// One layer moves on to a faster option.
struct Rung {
  int layer = 0;
  int option = 0;
  double saving = 0;
  double variance = 0;  // that it adds to the squared error

  double price() const { return variance / saving; }
};

/// Along the lower convex hull of each layer's options, and the cheapest first.
std::vector<Rung> ladder_of(const std::vector<LayerOptions>& layers) {
  std::vector<Rung> ladder;
  for (int n = 0; n < length(layers); ++n) {
    const std::vector<LayerOption>& options = layers[n].options;
    for (int from = 0;;) {
      std::optional<Rung> best;
      for (int to = from + 1; to < length(options); ++to) {
        const double variance = std::pow(options[to].sensitivity, 2) - std::pow(options[from].sensitivity, 2);
        const Rung rung{n, to, options[from].time - options[to].time, variance};
        if (!best || rung.price() <= best->price()) best = rung;
      }
      if (!best) break;
      from = ladder.emplace_back(*best).option;
    }
  }
  std::ranges::stable_sort(ladder, {}, &Rung::price);
  return ladder;
}

Picks picks_after(std::span<const Rung> rungs, size_t layer_count) {
  Picks picks(layer_count);
  for (const Rung& rung : rungs) picks[rung.layer] = std::max(picks[rung.layer], rung.option);
  return picks;
}

/// How many of the first rungs stay within the bound.
int rungs_within(std::span<const Rung> ladder, const Search& search, size_t layer_count, double whole_time) {
  std::vector<double> times{whole_time};  // after each number of rungs
  for (double variance = 0; const Rung& rung : ladder) {
    variance += rung.variance;
    if (std::sqrt(variance) > search.hopeless) break;
    times.push_back(times.back() - rung.saving);
  }
  int good = 0;
  int bad = length(times);
  for (int count = bad - 1; times[good] - times[bad - 1] > search.least_gain * times[good];
       count = (good + bad) / 2)
    (search.is_within(picks_after(ladder.first(count), layer_count)) ? good : bad) = count;
  return good;
}

/// Those of the rungs that gain beside the ones before them. Runs of rungs are tried together, and halved
/// only if they save much less than their sum.
std::vector<Rung> gainful(std::span<const Rung> rungs, const Search& search, size_t layer_count,
                          double whole_time) {
  std::vector<Rung> kept;
  const double plain = search.time_of(Picks(layer_count));
  double time = plain;
  for (std::vector runs{rungs}; !runs.empty();) {
    const std::span<const Rung> run = runs.back();
    runs.pop_back();
    double promised = 0;
    for (const Rung& rung : run) promised += rung.saving / whole_time;
    std::vector<Rung> more = kept;
    more.insert(more.end(), run.begin(), run.end());
    const double after = search.time_of(picks_after(more, layer_count));
    const double saved = (time - after) / plain;
    if (run.size() > 1 &&
        promised - saved > std::max(tolerated_shortfall * promised, search.least_gain / 2)) {
      runs.insert(runs.end(), {run.subspan(run.size() / 2), run.first(run.size() / 2)});
    } else if (saved > 0) {
      kept = std::move(more);
      time = after;
    }
  }
  return kept;
}

}  // namespace

Picks fastest_within(const std::vector<LayerOptions>& layers, const Search& search) {
  double whole_time = 0;
  for (const LayerOptions& layer : layers) whole_time += layer.options[0].time;
  std::vector<Rung> ladder = ladder_of(layers);
  int count = rungs_within(ladder, search, layers.size(), whole_time);
  // A rung that is dropped leaves its share of the error to later ones.
  for (int round = 0; search.time_of && count > 0 && round < most_rounds; ++round) {
    std::vector<Rung> kept = gainful(std::span(ladder).first(count), search, layers.size(), whole_time);
    if (length(kept) == count) break;
    if (round + 1 < most_rounds) kept.insert(kept.end(), ladder.begin() + count, ladder.end());
    ladder = std::move(kept);
    count = rungs_within(ladder, search, layers.size(), whole_time);
  }
  return picks_after(std::span(ladder).first(count), layers.size());
}

}  // namespace strop
