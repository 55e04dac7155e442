#pragma once

#include "driver/compile_flow.h"
#include "driver/output_error.h"

// Chooses the form of each layer of a model, from what it meets in real calls.

namespace strop {

struct LayerReport {
  std::string name;
  Arithmetic arithmetic = Arithmetic::float32;
  /// The error of its graph's outputs if this layer alone is lowered: to its form, or if it stays float32, to
  /// the next.
  double sensitivity = 0;
};

/// Errors are as in `OutputError`. For int8, that of a model is its worst graph's, over all calls together.
/// For auto it is that of the whole model's worst call.
struct Calibration {
  double tolerance = 0;
  Recipe recipe{};
  std::vector<LayerReport> layers{};
  double error = 0;
  int64_t held_out = 0;  ///< the last calls, from which no range or sensitivity comes
};

struct CalibrationRequest {
  double tolerance = 0;
  bool measures_times = false;  ///< in place of predicting them
};

/// A model with some calls of it.
struct CalibratedModel {
  Digest contents;  ///< of its code, its weights and the calls
  size_t call_count = 0;
  /// Its flows, with what each met in the first `count` calls.
  std::function<std::deque<Rehearsal>(size_t count)> rehearse;
  /// Compiles all of it for this machine, and returns what makes a call by its number.
  std::function<std::function<Outputs(size_t call)>(const Recipe&)> compile;
};

/// The fastest recipe that is found within the tolerance, for the precision of the options: int8 or auto. It
/// is stored in the cache folder, and found there again.
Calibration calibrate(const CalibratedModel& model, const CalibrationRequest& request,
                      const CompileOptions& options);

/// For `CalibratedModel::rehearse`.
Rehearsal rehearsal_for_calibration(const Draft& draft, std::span<const void* const> weights,
                                    std::span<const std::vector<Argument>> calls, CompileOptions options);

Digest contents_of(std::span<const std::vector<Argument>> calls);

/// For a model that is one flow.
Calibration calibrate_flow(const Draft& draft, std::span<const void* const> weights,
                           std::span<const std::vector<Argument>> calls, const CalibrationRequest& request,
                           const CompileOptions& options);

}  // namespace strop
