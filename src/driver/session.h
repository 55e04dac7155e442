#pragma once

#include "artifact/package.h"
#include "driver/calibration.h"
#include "import/onnx/importer.h"

namespace strop {

/// An ONNX model that takes any valid call. One compilation serves nearly all; a call that it does not cover,
/// such as one with an empty batch or other axes, compiles a variant.
class Session {
 public:
  /// `compiled` hears of each compilation.
  Session(std::shared_ptr<onnx::Source> source, CompileOptions options,
          std::function<void(const CompiledFlow&)> compiled = {});

  /// Chooses the form of each layer, for all that is compiled from now on. One variant must serve all
  /// calls.
  Calibration calibrate(std::span<const std::vector<Argument>> calls, const CalibrationRequest& request);

  /// Compiles for `example`, or else for the usual call if the model does not need to see one. Only this
  /// tunes, and for that it needs the example.
  void prepare(std::span<const Argument> example, const std::optional<Tuning>& tuning = {},
               const Report& report = {});

  /// `arguments` are in the order of the source's inputs. Returns the variant that ran.
  std::shared_ptr<const CompiledFlow> run(std::span<const Argument> arguments, const Caller& caller);

  /// Compiles all that this call needs, also for a target that cannot run here.
  void cover(std::span<const Argument> call);

  /// Adds a build with the variants that it has.
  void add_to(Package& package, std::string explanation);

  /// The variant that was last compiled or used. Null if there is none yet.
  std::shared_ptr<const CompiledFlow> latest() const;

 private:
  struct Variant {
    std::shared_ptr<const CompiledFlow> compiled;
    Scope scope;               // the calls that it serves
    bool is_in_place = false;  // which no call of an artifact is
    uint64_t last_use = 0;
  };
  using Variants = std::map<std::string, Variant>;

  static uint64_t last_use_of(const Variants::value_type& entry) { return entry.second.last_use; }
  Variants::iterator keep(const std::string& key, Variant variant);
  /// For a call, once these assumptions have failed in turn. Null if it needs a call and has none.
  std::shared_ptr<const CompiledFlow> variant_for(std::span<const Argument> call,
                                                  const std::vector<Digest>& failed,
                                                  const TuningRequest* request = nullptr);
  /// Calls `attempt` with the assumptions that have failed so far, until it throws no WrongAssumption.
  template <class Attempt>
  std::shared_ptr<const CompiledFlow> until_it_holds(Attempt attempt);

  std::shared_ptr<onnx::Source> source_;
  CompileOptions options_;
  std::function<void(const CompiledFlow&)> compiled_;
  mutable Renewed<std::mutex> mutex_;
  Variants variants_;
  uint64_t uses_ = 0;
};

}  // namespace strop
