#pragma once

#include <map>

#include "runtime/executor.h"
#include "worker/gpu_trial.h"
#include "worker/job.h"
#include "worker/processor.h"

namespace strop::worker {

/// Does jobs. It keeps one group's tensors and its reference from one to the next.
class Rig {
 public:
  Answer answer(const Job& job);

 private:
  struct Loaded {
    std::string name;
    Phase run;
    std::unique_ptr<Executor> executor;
    std::unique_ptr<GpuTrial> on_gpu;  // in its place
    std::vector<Pages> own;
    std::vector<void*> operands;
    std::string result;  // in row-major order
  };

  /// Prepares it, and runs it once.
  std::unique_ptr<Loaded> load(const Variant& variant, const Job& job);
  void load_reference(const Job& job);
  std::byte* tensor(int number, const Operand& operand);
  Staging staging_for(const Loaded& loaded, const Variant& variant, const Job& job);

  std::string group_;
  std::map<std::pair<int, std::vector<std::array<int64_t, 2>>>, Pages> tensors_;  // by number and layout
  int integer_ = 1;
  std::unique_ptr<Loaded> reference_;
  Pages ballast_;
  double peak_ = 0;
};

}  // namespace strop::worker
