#include "driver/calibration.h"

#include <cmath>

#include "base/error.h"
#include "base/interrupt.h"
#include "driver/optimise.h"
#include "ir/arithmetic.h"
#include "ir/loops.h"
#include "ops/ops.h"
#include "passes/factors.h"

namespace strop {
namespace {

using Kind = DataForm::Kind;

// Ranges come from every call, and errors from some that are spread evenly among them.
constexpr size_t calls_for_sensitivity = 3;
constexpr size_t calls_for_error = 32;
/// A row's own range costs two more passes over the data, so it must be this many times less sensitive.
constexpr double worth_dynamic = 1.5;

/// The bytes of each output.
using Results = std::deque<std::string>;

Results run(const Compiled& compiled, std::span<const TensorView> inputs, Team team) {
  poll_interrupt();
  const std::vector<Port>& ports = compiled.program->plan().outputs;
  Results results(ports.size());
  const auto allocate = [&](int number, std::span<const int64_t> shape) {
    results[number].resize(bytes_of(ports[number].dtype, shape));
    return static_cast<void*>(results[number].data());
  };
  compiled.program->run(inputs, allocate, team);
  return results;
}

/// Up to `wanted` of the numbers below `count`, evenly spaced.
std::vector<size_t> spread_among(size_t count, size_t wanted) {
  const size_t taken = std::min(count, wanted);
  std::vector<size_t> chosen;
  for (size_t i = 0; i < taken; ++i) chosen.push_back(i * count / taken);
  return chosen;
}

/// The error of one output over some calls, as `Calibration` defines it.
struct Distance {
  void add(const std::string& got, const std::string& expected, DType dtype) {
    for (int64_t i = 0; i < std::ssize(expected) / size_of(dtype); ++i) {
      const Number a = read_element(got.data(), dtype, i);
      const Number b = read_element(expected.data(), dtype, i);
      if (!std::isfinite(b.real)) continue;
      const double difference = std::isfinite(a.real) ? a.real - b.real : HUGE_VAL;
      error += is_float(dtype) ? difference * difference : (a.integer != b.integer ? 1 : 0);
      size += is_float(dtype) ? b.real * b.real : 1;
    }
  }

  double relative(DType dtype) const {
    const double share = error == 0 ? 0 : error / size;
    return is_float(dtype) ? std::sqrt(share) : share;
  }

  double error = 0;
  double size = 0;
};

class Calibrator {
 public:
  Calibrator(const Graph& graph, std::span<const void* const> weights,
             std::span<const std::vector<TensorView>> calls, CompileOptions options)
      : given_(graph),
        graph_(simplify(graph, options.opt_level)),
        layers_(find_layers(graph_)),
        weights_(weights),
        calls_(calls),
        options_(for_this_machine(std::move(options))) {
    options_.lowering = {};
  }

  void add_to(Calibration& calibration) {
    if (layers_.empty()) return;
    observe();
    const std::vector<double> sensitivities = choose_forms();
    // Squared errors add up, so the first to stay float32 are those that remove the most for their work.
    std::vector<int> order = first_integers(length(layers_));
    std::ranges::stable_sort(order, std::greater(), [&](int n) {
      return sensitivities[n] * sensitivities[n] / std::max(layers_[n].multiply_adds, 1.0);
    });
    const auto without_first = [&](int count) {
      Recipe recipe = recipe_;
      for (const int n : std::span(order).first(count)) recipe[layers_[n].key].kind = Kind::float32;
      return recipe;
    };
    // The fewest that must stay, by bisection. With all of them there is no error.
    int enough = length(layers_);
    double error = 0;
    for (int too_few = -1, count = 0; too_few + 1 < enough; count = (too_few + enough) / 2) {
      const double measured = error_with(without_first(count));
      if (measured <= calibration.tolerance) {
        enough = count;
        error = measured;
      } else {
        too_few = count;
      }
    }
    const Recipe chosen = without_first(enough);
    for (int n = 0; n < length(layers_); ++n) {
      const DataForm& form = calibration.recipe[layers_[n].key] = chosen.at(layers_[n].key);
      calibration.layers.push_back({graph_.nodes[layers_[n].node].name, form.kind, sensitivities[n]});
    }
    calibration.error = std::max(calibration.error, error);
  }

 private:
  /// Finds the ranges and the outputs in float32. What lies within a loop gets no range.
  void observe() {
    Graph watched = graph_;
    const std::vector<int> steps = steps_of(graph_);
    std::vector<const Layer*> watchers;
    for (const Layer& layer : layers_) {
      recipe_[layer.key] = {};
      if (steps[layer.node] != in_no_loop || layer.is_wide) continue;
      const ops::Value x =
          layer.is_linear
              ? ops::Value{&watched, add_rows(watched, graph_.nodes[layer.node], layer.data)->tensor}
              : ops::Value{&watched, layer.source};
      for (const Op op : {Op::min, Op::max})
        watched.outputs.push_back({"range", reduce(op, x, all_axes(x), ops::KeepDims::no).id, {}});
      watchers.push_back(&layer);
    }
    const Compiled compiled = compile(watched, weights_, options_);
    for (const size_t wanted : {calls_for_sensitivity, calls_for_error}) {
      for (const size_t call : spread_among(calls_.size(), wanted)) expected_.try_emplace(call);
    }
    for (size_t call = 0; call < calls_.size(); ++call) {
      Results results = run(compiled, calls_[call], options_.team);
      auto next = results.begin() + length(graph_.outputs);
      for (const Layer* layer : watchers) {
        const double low = read_element((next++)->data(), DType::float32, 0).real;
        const double high = read_element((next++)->data(), DType::float32, 0).real;
        require<InputError>(low > -HUGE_VAL && high < HUGE_VAL,
                            "calibration: layer '{}' gets NaN or infinity", graph_.nodes[layer->node].name);
        DataForm& form = recipe_[layer->key];
        form = {Kind::fixed, std::min(form.low, low), std::max(form.high, high)};
      }
      if (expected_.contains(call)) expected_[call] = std::move(results);
    }
    for (auto& [key, form] : recipe_) {
      if (form.low == form.high) form.kind = Kind::float32;  // zeros alone tell nothing of its range
    }
  }

  /// Gives each layer its better form, and returns the sensitivity under that. One program tries them all:
  /// each layer has an extra weight that says how it rounds.
  std::vector<double> choose_forms() {
    std::vector<int32_t> kinds(layers_.size());
    std::vector<const void*> weights(weights_.begin(), weights_.end());
    weights.resize(graph_.weight_count);
    for (const int32_t& kind : kinds) weights.push_back(&kind);
    Graph simulated = simulate_int8(graph_, recipe_);
    for (Node& node : simulated.nodes) node.lasts = false;
    const Compiled compiled = compile(simulated, weights, options_);
    std::vector<double> sensitivities;
    for (size_t n = 0; n < layers_.size(); ++n) {
      const auto sensitivity_as = [&](Kind kind) {
        kinds[n] = static_cast<int32_t>(kind);
        compiled.program->prepare(weights, options_.team);
        kinds[n] = static_cast<int32_t>(Kind::float32);
        return error_of(compiled, calls_for_sensitivity);
      };
      Kind& kind = recipe_[layers_[n].key].kind;
      const double fixed = kind == Kind::fixed ? sensitivity_as(Kind::fixed) : HUGE_VAL;
      const double dynamic = layers_[n].is_linear ? sensitivity_as(Kind::dynamic) : HUGE_VAL;
      if (dynamic * worth_dynamic < fixed) kind = Kind::dynamic;
      sensitivities.push_back(kind == Kind::dynamic ? dynamic : fixed);
    }
    return sensitivities;
  }

  double error_with(const Recipe& recipe) const {
    CompileOptions options = options_;
    options.lowering = {Precision::int8, recipe};
    return error_of(compile(given_, weights_, options), calls_for_error);
  }

  double error_of(const Compiled& compiled, size_t calls) const {
    const std::vector<Port>& ports = compiled.program->plan().outputs;
    std::vector<Distance> distances(ports.size());
    for (const size_t call : spread_among(calls_.size(), calls)) {
      const Results results = run(compiled, calls_[call], options_.team);
      for (size_t i = 0; i < ports.size(); ++i)
        distances[i].add(results[i], expected_.at(call)[i], ports[i].dtype);
    }
    double worst = 0;
    for (size_t i = 0; i < ports.size(); ++i) worst = std::max(worst, distances[i].relative(ports[i].dtype));
    return worst;
  }

  const Graph& given_;
  Graph graph_;  // simplified, as `lower_precision` will see it
  std::vector<Layer> layers_;
  std::span<const void* const> weights_;
  std::span<const std::vector<TensorView>> calls_;
  CompileOptions options_;
  Recipe recipe_;
  std::map<size_t, Results> expected_;  // in float32, for the calls that errors are measured on
};

}  // namespace

void calibrate(Calibration& calibration, const Graph& graph, std::span<const void* const> weights,
               std::span<const std::vector<TensorView>> calls, CompileOptions options) {
  // Outputs are compared as they lie in memory, so each program must give them in one order.
  Graph ordered = graph;
  for (Output& output : ordered.outputs) output.order = first_integers(graph.nodes[output.node].rank());
  Calibrator(ordered, weights, calls, std::move(options)).add_to(calibration);
}

}  // namespace strop
