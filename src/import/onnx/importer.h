#pragma once

#include "import/onnx/inputs.h"
#include "import/onnx/tensors.h"

namespace strop::onnx {

/// One variant of a model, ready to be cut into programs.
struct Imported {
  Draft draft;
  Weights weights;
};

/// What sets a variant apart, beside its call.
struct Variation {
  Refuted refuted{};
  FixedSizes fixed = FixedSizes::unusual;
  bool is_for_gpu = false;
  std::set<std::string> donated{};  ///< the inputs whose memory the caller gives for an output
};

/// A model that has been read and checked. It can be imported once for each variant of its calls.
/// Errors begin with its path. If operators are missing, one Unsupported error lists them all.
class Source {
 public:
  static std::unique_ptr<Source> from_file(const std::string& path, const ImportOptions& options);
  /// `bytes` must outlive it. `paths` has the files of its external data, by location.
  static std::unique_ptr<Source> from_bytes(std::string_view bytes, const ImportOptions& options,
                                            const std::map<std::string, std::string>& paths = {});

  /// As if it had been read with these. No session may have it yet.
  void set_options(const ImportOptions& options);

  /// Makes the random operators that have no seed repeatable. No session may have it yet.
  void set_seed(int64_t seed);

  const Model& model() const { return model_; }
  const Inputs& inputs() const { return *inputs_; }
  const Demands& demands() const { return demands_; }
  const Files& files() const { return files_; }

  std::string variant_of(std::span<const Argument> call, FixedSizes fixed = FixedSizes::unusual) const {
    return inputs_->variant_of(call, demands_, fixed);
  }

  /// For `call`, which has an argument for each input, or for the usual call if that is empty. In that case
  /// it gives nothing if the model needs to see one. Call it, and read its weights, within `while_unchanged`.
  std::optional<Imported> import(std::span<const Argument> call = {}, const Variation& variation = {});
  /// After that has thrown, a result of the node of the main graph that it was at. It may be empty.
  const std::string& refused_output() const { return refused_output_; }

 private:
  void read(std::string_view bytes, const ImportOptions& options);

  std::string name_;
  Files files_;
  Model model_;
  std::unique_ptr<Inputs> inputs_;
  Demands demands_;
  std::string refused_output_;
};

/// The operators that have a translation, such as "Relu" and "com.microsoft.Gelu".
std::vector<std::string> operator_names();

}  // namespace strop::onnx
