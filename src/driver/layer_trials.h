#pragma once

#include "driver/output_error.h"

// The forms that each layer of one graph could take, with what each costs in time and in error.

namespace strop {

struct LayerOption {
  LayerForm form{};
  double time = 0;
  double sensitivity = 0;  ///< the error of the graph's outputs if this layer alone takes that form
};

struct LayerOptions {
  std::string key;
  std::string name;
  std::vector<LayerOption> options;  ///< float32 first, and each faster than the one before
};

struct AutoLimits {
  double tolerance = 0;
  /// Not if an output has too few integers to show that error. A form must then be well within it by its own
  /// rounding.
  bool is_measurable = true;
  bool may_fix_ranges = true;
  bool measures_times = false;
};

class LayerTrials {
 public:
  /// Runs the calls in float32. They and the weights must outlive it.
  LayerTrials(const Graph& graph, std::span<const void* const> weights,
              std::span<const std::vector<TensorView>> calls, CompileOptions options);

  /// Float32 and the better form of int8, if a layer has one. A time is the multiply-adds that stay in
  /// float32.
  std::vector<LayerOptions> for_int8() const;

  /// Every form that is faster than the more exact ones, and might stay within the tolerance.
  std::vector<LayerOptions> for_auto(const AutoLimits& limits) const;

  /// Of the graph's outputs, over a few dozen calls.
  double error_with(const Recipe& recipe) const;

  const Graph& graph() const { return graph_; }

 private:
  void observe();
  bool allows(int layer, Arithmetic arithmetic) const;
  LayerForm form_of(int layer, Arithmetic arithmetic) const;
  CompileOptions options_with(Arithmetic arithmetic, const std::vector<int>& layers) const;
  std::vector<double> times_as(Arithmetic arithmetic, const std::vector<int>& layers, bool measures) const;
  /// One for each of these layers. Where that of all would be `negligible`, they may be estimates.
  std::vector<double> sensitivities_as(Arithmetic arithmetic, const std::vector<int>& layers,
                                       double negligible) const;

  Graph graph_;  // simplified, as `lower_precision` will see it
  std::vector<Layer> layers_;
  std::span<const void* const> weights_;
  std::span<const std::vector<TensorView>> calls_;
  CompileOptions options_;
  std::map<int, LayerForm> ranges_;     // of each layer's data, unless it lies within a loop
  std::map<size_t, Outputs> expected_;  // by call
};

}  // namespace strop
