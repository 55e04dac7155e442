#pragma once

#include <functional>
#include <map>
#include <shared_mutex>

#include "base/spares.h"
#include "runtime/executor.h"
#include "runtime/weight_store.h"

namespace strop {

/// Returns memory for output `number`, dense in its port's order.
using AllocateOutput = std::function<void*(int number, std::span<const int64_t> shape)>;

/// What a caller provides for a run if its tensors are on the program's CUDA device.
struct DeviceCaller {
  void* stream = nullptr;
  /// Memory that nothing else uses until the stream has done the run.
  std::function<void*(int64_t bytes)> allocate_workspace;
  std::vector<bool> is_on_host;  ///< by input: some, such as a seed, are the host's all the same
};

class GpuProgram;

/// A compiled model: `prepare` once for each set of weights, then `run` from any number of threads.
class Program {
 public:
  explicit Program(Plan plan);
  /// With weights that were prepared earlier, and outlive it.
  Program(Plan plan, const std::byte* prepared);
  ~Program();

  /// Folds and packs the weights, which are contiguous, into the process's store. Only those that were
  /// compiled as lasting are read afterwards. `release` is called after each part, so that weights in a
  /// mapped file need not stay in memory.
  void prepare(std::span<const void* const> weights, Team team, const std::function<void()>& release = {});

  /// The same, for a plan that `prepares_on_device`, on the caller's stream if there is one.
  void prepare_on_device(std::span<const void* const> weights, const DeviceCaller* caller);

  /// Temporary tensors lie in `workspace`, which grows as needed, or else in the program's own memory.
  void run(std::span<const TensorView> inputs, const AllocateOutput& allocate, Team team,
           Timeline* timeline = nullptr, Pages* workspace = nullptr);

  /// Queues a run and returns at once, unless it fills a `timeline`. So a bad index is the error of a later
  /// call.
  void run_on_device(std::span<const TensorView> inputs, const AllocateOutput& allocate,
                     const DeviceCaller& caller, Timeline* timeline = nullptr);

  /// The lasting weights that a run reads where they lie.
  std::vector<const void*> borrowed_weights() const;

  /// The bytes at each place of the run phase that is a weight, prepared or not.
  std::map<Place, std::string_view> weights_of_a_run() const;

  /// The name of its GPU, as `device_named` takes it. Empty for a processor's program.
  std::string device_name() const;

  const Plan& plan() const { return plan_; }

  /// If it is set, it does all of `run`, on another machine.
  std::function<void(std::span<const TensorView>, const AllocateOutput&, Timeline*)> elsewhere;

 private:
  /// What one call works with. Idle ones are kept for later calls.
  struct Call {
    std::unique_ptr<Executor> executor;  ///< null on a GPU
    std::vector<int64_t> sizes;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    std::vector<int64_t> shape;
  };

  /// Throws an Error that names what is missing unless this machine can run it.
  void require_runnable() const;
  std::unique_ptr<Call> new_call() const;
  /// Checks the inputs, and has the outputs allocated.
  std::unique_ptr<Call> begin_call(std::span<const TensorView> inputs, const AllocateOutput& allocate);
  /// Its part on the GPU, after uploading the weights if they have changed.
  GpuProgram& on_device(void* stream);

  Plan plan_;
  Renewed<std::shared_mutex> weights_mutex_;
  /// The plan's, but that each tensor of `stored_` is one more of `weights_`.
  Phase run_;
  std::vector<const void*> weights_;
  std::map<int64_t, StoredTensor> stored_;  // by offset
  std::byte* prepared_ = nullptr;           // if they were prepared earlier
  bool is_prepared_ = false;
  Spares<Call> calls_;

  Renewed<std::mutex> device_mutex_;
  std::unique_ptr<GpuProgram> gpu_;
  bool are_weights_uploaded_ = false;
};

}  // namespace strop
