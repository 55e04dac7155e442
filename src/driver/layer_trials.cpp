#include "driver/layer_trials.h"

#include <cmath>
#include <numeric>

#include "driver/layer_times.h"
#include "ir/arithmetic.h"
#include "ops/ops.h"
#include "passes/factors.h"

namespace strop {
namespace {

// Ranges come from every call, and errors from some that are spread evenly among them.
constexpr size_t calls_for_sensitivity = 3;
constexpr size_t calls_for_error = 32;
constexpr size_t most_groups = 8;
/// A row's own range costs two more passes over the data, so it must be this many times less sensitive.
constexpr double worth_dynamic = 1.5;
/// Of a layer's time. Neither the model nor a short measurement can tell much less.
constexpr double least_gain = 0.07;
/// A layer is tried in a form if that should take at most this many times its share of the squared tolerance,
/// by its time.
constexpr double most_shares = 10;

/// The relative error of a layer's own results, on normally distributed factors. Real data only makes it
/// larger.
double usual_error(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::int16: return 1.6e-4;
    case Arithmetic::fp16: return 2.1e-4;
    case Arithmetic::bf16: return 2.4e-3;
    case Arithmetic::int8_weights: return 7e-3;
    case Arithmetic::int4_weights: return 8e-2;
    default: return 1e-2;
  }
}
/// A whole model's error is about this many times a layer's.
constexpr double usual_growth = 3;

/// Outputs are compared as they lie in memory, so each program must give them in one order.
Graph with_row_major_outputs(Graph graph) {
  for (Output& output : graph.outputs) output.order = first_integers(graph.nodes[output.node].rank());
  return graph;
}

}  // namespace

LayerTrials::LayerTrials(const Graph& graph, std::span<const void* const> weights,
                         std::span<const std::vector<TensorView>> calls, CompileOptions options)
    : graph_(simplify(with_row_major_outputs(graph), options.opt_level)),
      layers_(find_layers(graph_)),
      weights_(weights),
      calls_(calls),
      options_(std::move(options)) {
  if (!layers_.empty()) observe();
}

void LayerTrials::observe() {
  Graph watched = graph_;
  const std::vector<int> steps = steps_of(graph_);
  for (int n = 0; n < length(layers_); ++n) {
    const Layer& layer = layers_[n];
    if (!layer.data || steps[layer.node] != in_no_loop) continue;
    const ops::Value x{&watched, layer.is_linear
                                     ? add_rows(watched, graph_.nodes[layer.node], layer.data)->tensor
                                     : layer.source};
    for (const Op op : {Op::min, Op::max})
      watched.outputs.push_back({"range", reduce(op, x, all_axes(x), ops::KeepDims::no).id, {}});
    ranges_[n] = {Arithmetic::int8_fixed};
  }
  CompileOptions plain = for_this_machine(options_);
  plain.lowering = {};
  const Compiled compiled = compile(watched, weights_, plain);
  const bool keeps_outputs = options_.lowering.precision == Precision::int8;
  for (const size_t call : spread_among(calls_.size(), keeps_outputs ? calls_for_error : 0)) expected_[call];
  for (size_t call = 0; call < calls_.size(); ++call) {
    Outputs outputs = outputs_of(*compiled.program, calls_[call], options_.team);
    auto next = outputs.begin() + length(graph_.outputs);
    for (auto& [n, range] : ranges_) {
      const double low = read_element((next++)->bytes.data(), DType::float32, 0).real;
      const double high = read_element((next++)->bytes.data(), DType::float32, 0).real;
      require<InputError>(low > -HUGE_VAL && high < HUGE_VAL, "calibration: layer '{}' gets NaN or infinity",
                          graph_.nodes[layers_[n].node].name);
      range = {Arithmetic::int8_fixed, std::min(range.low, low), std::max(range.high, high)};
    }
    if (expected_.contains(call)) expected_[call] = std::move(outputs);
  }
}

bool LayerTrials::allows(int layer, Arithmetic arithmetic) const {
  const Layer& own = layers_[layer];
  if (!own.data) return arithmetic == Arithmetic::int16;
  // Zeros alone tell nothing of its range, or of its error.
  const bool met_only_zeros = ranges_.contains(layer) && ranges_.at(layer).low == ranges_.at(layer).high;
  if (met_only_zeros && options_.lowering.precision == Precision::automatic) return false;
  switch (arithmetic) {
    case Arithmetic::int8_fixed: return ranges_.contains(layer) && !met_only_zeros && !own.is_wide;
    case Arithmetic::int8_dynamic: return own.is_linear;
    case Arithmetic::int4_weights: return own.suits_int4;
    default: return true;
  }
}

LayerForm LayerTrials::form_of(int layer, Arithmetic arithmetic) const {
  return arithmetic == Arithmetic::int8_fixed ? ranges_.at(layer) : LayerForm{arithmetic};
}

CompileOptions LayerTrials::options_with(Arithmetic arithmetic, const std::vector<int>& layers) const {
  Recipe recipe;
  for (const int n : layers) recipe[layers_[n].key] = form_of(n, arithmetic);
  CompileOptions options = options_;
  options.lowering.recipe = std::move(recipe);
  return options;
}

std::vector<double> LayerTrials::times_as(Arithmetic arithmetic, const std::vector<int>& layers,
                                          bool measures) const {
  const CompileOptions options = options_with(arithmetic, layers);
  return measures ? measured_layer_times(graph_, weights_, calls_[0], options)
                  : predicted_layer_times(graph_, options);
}

std::vector<double> LayerTrials::sensitivities_as(Arithmetic arithmetic, const std::vector<int>& layers,
                                                  double negligible) const {
  if (layers.empty()) return {};
  CompileOptions options = for_this_machine(options_with(arithmetic, layers));
  options.lowering.has_switches = true;
  const Compiled compiled = compile(graph_, weights_, options);
  const auto run = [&](size_t call, std::span<const int> lowered) {
    std::string switches(layers_.size(), '\0');
    for (const int n : lowered) switches[n] = 1;
    const int64_t count = std::ssize(switches);
    std::vector<TensorView> inputs = calls_[call];
    inputs.push_back({switches.data(), DType::boolean, {&count, 1}});
    return outputs_of(*compiled.program, inputs, options.team);
  };
  std::map<size_t, Outputs> exact;
  for (const size_t call : spread_among(calls_.size(), calls_for_sensitivity)) exact[call] = run(call, {});
  const auto error_of = [&](std::span<const int> lowered) {
    OutputError error;
    for (const auto& [call, outputs] : exact) error.add(run(call, lowered), outputs);
    return error.worst();
  };
  // Layers are first tried in groups. One whose error is small, and not far above the others', is not taken
  // apart.
  std::vector<std::vector<int>> groups(negligible > 0 ? std::min(layers.size(), most_groups) : layers.size());
  for (size_t i = 0; i < layers.size(); ++i) groups[i % groups.size()].push_back(layers[i]);
  std::vector<double> errors;
  std::ranges::transform(groups, std::back_inserter(errors), error_of);
  std::vector<double> sorted = errors;
  std::ranges::sort(sorted);
  const double small = std::min(negligible / std::sqrt(groups.size()), 2 * sorted[sorted.size() / 2]);
  std::vector<double> sensitivities;
  for (size_t i = 0; i < layers.size(); ++i) {
    const size_t count = groups[i % groups.size()].size();
    const double error = errors[i % groups.size()];
    sensitivities.push_back(count == 1 || error <= small ? error / std::sqrt(count)
                                                         : error_of({&layers[i], 1}));
  }
  return sensitivities;
}

std::vector<LayerOptions> LayerTrials::for_int8() const {
  std::map<int, LayerOption> best;
  for (const Arithmetic arithmetic : {Arithmetic::int8_fixed, Arithmetic::int8_dynamic}) {
    std::vector<int> tried = first_integers(length(layers_));
    std::erase_if(tried, [&](int n) { return !allows(n, arithmetic); });
    const std::vector<double> sensitivities = sensitivities_as(arithmetic, tried, 0);
    for (size_t i = 0; i < tried.size(); ++i) {
      const int n = tried[i];
      if (!best.contains(n) || sensitivities[i] * worth_dynamic < best[n].sensitivity)
        best[n] = {form_of(n, arithmetic), 0, sensitivities[i]};
    }
  }
  std::vector<LayerOptions> all;
  for (int n = 0; n < length(layers_); ++n) {
    const Layer& layer = layers_[n];
    if (!layer.data) continue;
    all.push_back({layer.key, graph_.nodes[layer.node].name, {{.time = std::max(layer.multiply_adds, 1.0)}}});
    if (best.contains(n)) all.back().options.push_back(best[n]);
  }
  return all;
}

std::vector<LayerOptions> LayerTrials::for_auto(const AutoLimits& limits) const {
  const double tolerance = limits.tolerance;
  const bool measures_times = limits.measures_times;
  if (layers_.empty()) return {};
  const std::vector<double> plain = times_as(Arithmetic::float32, {}, measures_times);
  const double whole = std::reduce(plain.begin(), plain.end());
  std::vector<LayerOptions> all;
  for (int n = 0; n < length(layers_); ++n)
    all.push_back({layers_[n].key, graph_.nodes[layers_[n].node].name, {{.time = plain[n]}}});

  for (const Arithmetic arithmetic :
       {Arithmetic::int16, Arithmetic::fp16, Arithmetic::bf16, Arithmetic::int8_weights,
        Arithmetic::int8_dynamic, Arithmetic::int8_fixed, Arithmetic::int4_weights}) {
    if (arithmetic == Arithmetic::int8_fixed && !limits.may_fix_ranges) continue;
    if (!limits.is_measurable && usual_growth * usual_error(arithmetic) > tolerance) continue;
    const auto is_too_coarse = [&](int n) {
      const std::vector<LayerOption>& options = all[n].options;
      if (options.size() == 1) return false;
      const double expected =
          options[1].sensitivity * usual_error(arithmetic) / usual_error(options[1].form.arithmetic);
      return expected > tolerance * std::sqrt(std::min(most_shares * plain[n] / whole, 1.0));
    };
    std::vector<int> tried = first_integers(length(layers_));
    std::erase_if(tried, [&](int n) { return !allows(n, arithmetic); });
    if (std::ranges::all_of(tried, is_too_coarse)) continue;
    const std::vector<double> times = times_as(arithmetic, tried, measures_times);
    std::erase_if(tried, [&](int n) {
      return is_too_coarse(n) || times[n] >= (1 - least_gain) * all[n].options.back().time;
    });
    const std::vector<double> sensitivities = sensitivities_as(arithmetic, tried, tolerance);
    for (size_t i = 0; i < tried.size(); ++i) {
      const int n = tried[i];
      if (sensitivities[i] <= tolerance || all[n].options.size() == 1)
        all[n].options.push_back({form_of(n, arithmetic), times[n], sensitivities[i]});
    }
  }
  return all;
}

double LayerTrials::error_with(const Recipe& recipe) const {
  CompileOptions options = for_this_machine(options_);
  options.lowering.recipe = recipe;
  const Compiled compiled = compile(graph_, weights_, options);
  OutputError error;
  for (const auto& [call, outputs] : expected_)
    error.add(outputs_of(*compiled.program, calls_[call], options.team), outputs);
  return error.worst();
}

}  // namespace strop
