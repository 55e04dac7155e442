#pragma once

#include "driver/session.h"
#include "provider/part_model.h"

namespace strop::provider {

struct Options {
  CompileOptions compile{};
  double tuning_seconds = 0;
  bool explains = false;  ///< say on stderr how much of each graph strop takes
};

/// Tells the user why something stays in ONNX Runtime.
using Complain = std::function<void(const std::string& reason)>;

/// A part that strop runs. Where strop refuses a call, a session of ONNX Runtime's own has the last word.
class CompiledPart {
 public:
  CompiledPart(Ort::ConstGraph graph, const Part& part, Complain complain);

  /// Throws if strop refuses one of its nodes, of which `refused_output` is then a result.
  void import();
  const std::string& refused_output() const { return source_->refused_output(); }
  const std::set<std::string>& initializers() const { return model_.initializers(); }
  void compile(const Options& options);

  /// Finds its inputs and outputs among those of the node that stands for it.
  void bind(Ort::ConstNode fused);
  void run(const Ort::KernelContext& context);

 private:
  void run_compiled(const Ort::KernelContext& context);
  void run_in_onnxruntime(Ort::Session& session, const Ort::KernelContext& context) const;
  std::shared_ptr<Ort::Session> new_session() const;

  PartModel model_;
  std::string bytes_;  // which the source reads
  std::shared_ptr<onnx::Source> source_;
  std::unique_ptr<Session> session_;
  int threads_ = 0;
  Complain complain_;
  std::atomic_flag has_run_;
  // For each of its own, the position in the node.
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
  std::atomic<std::shared_ptr<Ort::Session>>
      fallback_;  // from the first call that only ONNX Runtime could run
};

}  // namespace strop::provider
