#pragma once

#include <functional>
#include <mutex>
#include <shared_mutex>

#include "runtime/executor.h"
#include "runtime/signature.h"

namespace strop {

/// Returns memory for output `number`, dense in its port's order.
using AllocateOutput = std::function<void*(int number, std::span<const int64_t> shape)>;

/// A compiled model: `prepare` once for each set of weights, then `run` from any number of threads.
class Program {
 public:
  explicit Program(Plan plan);

  /// Folds and packs the weights, which are contiguous and not read afterwards.
  void prepare(std::span<const void* const> weights, Team team);

  /// If `seconds` is not empty, it receives the time of each of the plan's run steps.
  void run(std::span<const TensorView> inputs, const AllocateOutput& allocate, Team team,
           std::span<double> seconds = {});

  const Plan& plan() const { return plan_; }

 private:
  /// What one call works with. Idle ones are kept for later calls.
  struct Call {
    Executor executor;
    std::vector<int64_t> sizes;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    std::vector<int64_t> shape;
  };

  std::unique_ptr<Call> take_call();
  void run_call(Call& call, std::span<const TensorView> inputs, const AllocateOutput& allocate, Team team,
                std::span<double> seconds);

  Plan plan_;
  std::shared_mutex weights_mutex_;
  Pages prepared_;
  bool is_prepared_ = false;
  std::mutex idle_mutex_;
  std::vector<std::unique_ptr<Call>> idle_;
};

}  // namespace strop
