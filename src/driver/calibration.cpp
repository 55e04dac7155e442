#include "driver/calibration.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "artifact/schema.h"
#include "artifact/wire.h"
#include "base/files.h"
#include "base/text.h"
#include "codegen/code_cache.h"
#include "driver/layer_times.h"
#include "driver/precision_search.h"
#include "ir/text.h"
#include "tune/record.h"

namespace strop {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerForm, arithmetic, low, high)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerReport, name, arithmetic, sensitivity)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Calibration, tolerance, recipe, layers, error, held_out)

namespace {

/// Raise it when a stored calibration would mean something else, or be chosen otherwise.
constexpr int calibration_version = 2;

/// Of the visits that one call pays to a segment, as in a loop.
constexpr int most_visits = 32;
// Auto checks the error on the last third of the calls, which it has not seen, and on some of the others.
constexpr size_t most_held_out = 16;
constexpr size_t most_checked_again = 24;
/// Errors have a long tail, and the longer the more they vary. Among 300 new inputs, the worst was up to 1.4
/// times the worst of 30 others whose coefficient of variation was 0.1, and up to 2.9 times where that was
/// 0.3.
constexpr double margin_per_variation = 8;
constexpr double least_margin = 2;
constexpr double most_margin = 4;
/// Finding no difference among n integers only shows that their share is below 3 / n.
constexpr double fewest_differences = 3;
/// With fewer calls, none could show what a fixed range clamps.
constexpr size_t fewest_calls_for_ranges = 4;
/// Of the model's time. Less is not worth another compilation.
constexpr double least_saving = 0.01;
/// Errors rarely cancel so far that sensitivities of this many times the tolerance stay within it.
constexpr double hopeless_factor = 2;

double margin_for(const std::vector<double>& errors) {
  const double mean = std::reduce(errors.begin(), errors.end()) / length(errors);
  double variance = 0;
  for (const double error : errors) variance += (error - mean) * (error - mean) / length(errors);
  const double variation = mean > 0 ? std::sqrt(variance) / mean : 0;
  return std::clamp(1 + margin_per_variation * variation, least_margin, most_margin);
}

Recipe recipe_of(const std::vector<LayerOptions>& layers, const Picks& picks) {
  Recipe recipe;
  for (size_t n = 0; n < layers.size(); ++n) recipe[layers[n].key] = layers[n].options[picks[n]].form;
  return recipe;
}

void add_choice(Calibration& calibration, const std::vector<LayerOptions>& layers, const Picks& picks) {
  calibration.recipe.merge(recipe_of(layers, picks));
  for (size_t n = 0; n < layers.size(); ++n) {
    const std::vector<LayerOption>& options = layers[n].options;
    const int reported = std::min(std::max(picks[n], 1), length(options) - 1);
    calibration.layers.push_back(
        {layers[n].name, options[picks[n]].form.arithmetic, options[reported].sensitivity});
  }
}

/// Each segment that was visited, and how often.
void for_each_graph(const std::deque<Rehearsal>& rehearsals, const CompileOptions& options,
                    const std::function<void(const LayerTrials&, int visits)>& use) {
  for (const Rehearsal& rehearsal : rehearsals) {
    for (size_t i = 0; i < rehearsal.visits.size(); ++i) {
      const Rehearsal::Visits& visits = rehearsal.visits[i];
      if (visits.count > 0)
        use({rehearsal.cut.graphs[i], rehearsal.weights(), visits.inputs, options}, visits.count);
    }
  }
}

Calibration calibrate_int8(const CalibratedModel& model, double tolerance, const CompileOptions& options) {
  Calibration calibration{tolerance};
  for_each_graph(model.rehearse(model.call_count), options, [&](const LayerTrials& trials, int /*visits*/) {
    const std::vector<LayerOptions> layers = trials.for_int8();
    double error = 0;
    const auto is_within = [&](const Picks& picks) {
      const double measured = trials.error_with(recipe_of(layers, picks));
      if (measured <= tolerance) error = measured;
      return measured <= tolerance;
    };
    add_choice(calibration, layers, fastest_within(layers, {is_within}));
    calibration.error = std::max(calibration.error, error);
  });
  return calibration;
}

Calibration calibrate_auto(const CalibratedModel& model, const CalibrationRequest& request,
                           const CompileOptions& options) {
  const size_t held_out = std::min((model.call_count + 1) / 3, most_held_out);
  const size_t seen = model.call_count - held_out;
  const double allowed = request.tolerance / least_margin;
  std::map<size_t, Outputs> expected;
  for (const size_t call : spread_among(seen, most_checked_again)) expected[call];
  for (size_t call = seen; call < model.call_count; ++call) expected[call];
  for (const auto exact = model.compile({}); auto& [call, outputs] : expected) outputs = exact(call);

  OutputError none;
  for (const auto& [call, outputs] : expected) none.add(outputs, outputs);
  const AutoLimits limits{.tolerance = allowed,
                          .is_measurable = fewest_differences * none.resolution() <= allowed,
                          .may_fix_ranges = model.call_count >= fewest_calls_for_ranges,
                          .measures_times = request.measures_times};

  std::vector<LayerOptions> layers;
  std::vector<std::pair<Graph, int>> graphs;
  for_each_graph(model.rehearse(seen), options, [&](const LayerTrials& trials, int visits) {
    graphs.emplace_back(trials.graph(), visits);
    for (LayerOptions& layer : trials.for_auto(limits)) {
      for (LayerOption& option : layer.options) option.time *= visits;
      layers.push_back(std::move(layer));
    }
  });

  Calibration calibration{.tolerance = request.tolerance, .held_out = static_cast<int64_t>(held_out)};
  std::map<Picks, double> errors{{Picks(layers.size()), 0}};
  const auto is_within = [&](const Picks& picks) {
    if (errors.contains(picks)) return true;
    const auto lowered = model.compile(recipe_of(layers, picks));
    std::vector<double> all;
    for (const auto& [call, outputs] : expected) {
      OutputError own;
      own.add(lowered(call), outputs);
      if (all.emplace_back(own.worst()) > allowed) return false;
    }
    const double worst = std::ranges::max(all);
    if (worst * margin_for(all) > request.tolerance) return false;
    errors[picks] = worst;
    return true;
  };
  const auto time_of = [&](const Picks& picks) {
    CompileOptions own = options;
    own.lowering.recipe = recipe_of(layers, picks);
    double cycles = 0;
    for (const auto& [graph, visits] : graphs) {
      for (const double each : predicted_layer_times(graph, own)) cycles += each * visits;
    }
    return cycles;
  };
  const Picks picks = fastest_within(layers, {is_within, time_of, least_saving, hopeless_factor * allowed});
  calibration.error = errors.at(picks);
  add_choice(calibration, layers, picks);
  return calibration;
}

Digest contents_of(const Draft& draft, std::span<const void* const> weights) {
  Digest digest = digest_of(to_string(draft.graph)).then(digest_of(wire::encode(draft.flow)));
  for (const Node& node : draft.graph.nodes) {
    if (node.kind != NodeKind::weight) continue;
    const auto bytes = static_cast<size_t>(product(node.shape).constant() * size_of(node.dtype));
    digest = digest.then(digest_of({static_cast<const char*>(weights[node.number]), bytes}));
  }
  return digest;
}

}  // namespace

Calibration calibrate(const CalibratedModel& model, const CalibrationRequest& request,
                      const CompileOptions& options) {
  const Target target = target_of(options);
  const bool is_auto = options.lowering.precision == Precision::automatic;
  const bool measures = request.measures_times && is_auto && !options.runner;
  const auto key_for = [&](bool is_measured) {
    return fmt::format("{} {} {} {} {} {} {} {} {} {} {}", calibration_version, generator_version,
                       model.contents.hex(), is_auto, request.tolerance, is_measured, name_of(target),
                       target.rates.bf16, target.processor, target.threads, options.opt_level);
  };
  // Once the times are measured, a model keeps that choice, for which its kernels were tuned.
  CodeCache store(cache_folder() + "/calibrations");
  std::optional<std::string> stored = store.find(key_for(true));
  if (!stored && !measures) stored = store.find(key_for(false));
  if (stored) return nlohmann::json::from_cbor(*stored);
  Calibration calibration = is_auto ? calibrate_auto(model, {request.tolerance, measures}, options)
                                    : calibrate_int8(model, request.tolerance, options);
  std::string bytes;
  nlohmann::json::to_cbor(calibration, bytes);
  store.add(key_for(measures), std::move(bytes));
  store.save_new_objects();
  return calibration;
}

Rehearsal rehearsal_for_calibration(const Draft& draft, std::span<const void* const> weights,
                                    std::span<const std::vector<Argument>> calls, CompileOptions options) {
  options = for_this_machine(std::move(options));
  options.lowering = {};
  return {draft, weights, calls, options, most_visits};
}

Digest contents_of(std::span<const std::vector<Argument>> calls) {
  Digest digest;
  for (const std::vector<Argument>& call : calls) {
    for (const Argument& argument : call) {
      digest = digest.then(std::ssize(argument.tensors));
      for (const auto& [data, dtype, shape] : argument.tensors) {
        const auto bytes = static_cast<size_t>(bytes_of(dtype, shape));
        digest = digest.then(digest_of(bracketed(shape) + std::string(name_of(dtype))))
                     .then(digest_of({static_cast<const char*>(data), bytes}));
      }
    }
  }
  return digest;
}

Calibration calibrate_flow(const Draft& draft, std::span<const void* const> weights,
                           std::span<const std::vector<Argument>> calls, const CalibrationRequest& request,
                           const CompileOptions& options) {
  const auto rehearse = [&](size_t count) {
    std::deque<Rehearsal> only;
    only.push_back(rehearsal_for_calibration(draft, weights, calls.first(count), options));
    return only;
  };
  const auto compile = [&](const Recipe& recipe) {
    CompileOptions own = for_this_machine(options);
    own.lowering.recipe = recipe;
    return [&, flow = std::make_shared<CompiledFlow>(compile_flow(draft, weights, own))](size_t call) {
      // A sequence's elements follow each other, and a tensor may be given memory again.
      std::map<int, Outputs> by_output;
      const auto allocate = [&](int output, Form form, DType dtype, std::span<const int64_t> shape) {
        if (form != Form::sequence) by_output[output].clear();
        return by_output[output].emplace_back(dtype, std::string(bytes_of(dtype, shape), '\0')).bytes.data();
      };
      try {
        flow->runner->run(calls[call], {allocate, options.team});
      } catch (const InputError& error) {
        fail<InputError>("calibration batch {}: {}", call, error.what());
      }
      Outputs outputs;
      for (auto& [number, own_outputs] : by_output)
        std::ranges::move(own_outputs, std::back_inserter(outputs));
      return outputs;
    };
  };
  return calibrate({contents_of(draft, weights).then(contents_of(calls)), calls.size(), rehearse, compile},
                   request, options);
}

}  // namespace strop
