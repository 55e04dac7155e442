#pragma once

#include <map>

#include "runtime/executor.h"
#include "worker/gpu_trial.h"
#include "worker/job.h"
#include "worker/processor.h"

namespace strop::worker {

/// Times and compares variants. It keeps one group's tensors and its reference from job to job.
class KernelTimer {
 public:
  Answer answer(const Job& job);

 private:
  /// A variant that is ready to be timed.
  struct Loaded {
    std::string name;
    Phase run;
    std::unique_ptr<Executor> executor;
    std::unique_ptr<GpuTrial> on_gpu;  // in place of the executor
    std::vector<Pages> own;            // the operands that are not the group's tensors
    std::vector<void*> operands;
    std::string result;  // in row-major order
  };

  /// Prepares it, and runs it once.
  std::unique_ptr<Loaded> load(const Variant& variant, const Job& job);
  void load_reference(const Job& job);
  /// One of the group's tensors, whose values are generated when it is first asked for.
  std::byte* tensor(int number, const Operand& operand);
  CacheSetup cache_setup_for(const Loaded& loaded, const Variant& variant, const Job& job);
  /// The mean time of a run, over one turn.
  double time_turn(const Loaded& loaded, const Variant& variant, const Job& job);

  std::string group_;
  std::map<std::pair<int, std::vector<Operand::Axis>>, Pages> tensors_;  // by number and layout
  int integer_ = 1;                                                      // as `fill_synthetic` takes it
  std::unique_ptr<Loaded> reference_;
  Pages eviction_buffer_;
  std::map<std::pair<int, int>, double> peaks_;  // the highest so far, by lanes and threads
};

}  // namespace strop::worker
