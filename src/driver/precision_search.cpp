#include "driver/precision_search.h"

#include <cmath>

namespace strop {
namespace {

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

}  // namespace

Picks fastest_within(const std::vector<LayerOptions>& layers,
                     const std::function<bool(const Picks&)>& is_within, double least_gain, double hopeless) {
  const std::vector<Rung> ladder = ladder_of(layers);
  std::vector<double> times{0};  // after each number of rungs
  for (const LayerOptions& layer : layers) times[0] += layer.options[0].time;
  for (double variance = 0; const Rung& rung : ladder) {
    variance += rung.variance;
    if (std::sqrt(variance) > hopeless) break;
    times.push_back(times.back() - rung.saving);
  }
  const auto after = [&](int count) {
    Picks picks(layers.size());
    for (const Rung& rung : std::span(ladder).first(count))
      picks[rung.layer] = std::max(picks[rung.layer], rung.option);
    return picks;
  };
  int good = 0;
  int bad = length(times);
  for (int count = bad - 1; times[good] - times[bad - 1] > least_gain * times[good]; count = (good + bad) / 2)
    (is_within(after(count)) ? good : bad) = count;
  return after(good);
}

}  // namespace strop
