#include "driver/options.h"

#include "base/error.h"
#include "codegen/gpu_object.h"
#include "device/choice.h"

namespace strop {
namespace {

Target target_here(const CompileOptions& options) {
  return is_gpu_name(options.target) ? make_gpu_target(options.target)
                                     : make_target(options.target, options.threads);
}

Target target_on(Runner& runner, const CompileOptions& options) {
  const Host& host = runner.host();
  if (is_gpu_name(options.target)) {
    // Found first, since `make_gpu_target` would take a typical GPU in place of one that the runner lacks.
    const auto find_there = [gpu = runner.find_gpu(options.target)](std::string_view) { return gpu; };
    return make_gpu_target(options.target, host, find_there);
  }
  Target target = make_target(options.target, options.threads, host);
  const std::string missing = missing_features(target.instructions(), host.features);
  require<InputError>(missing.empty(), "target {} needs {}, which the runner's {} lacks", name_of(target),
                      missing, host.processor);
  return target;
}

}  // namespace

Target target_of(const CompileOptions& options) {
  Target target = options.runner ? target_on(*options.runner, options) : target_here(options);
  if (!target.gpu) return target;
  require_compiler_for(*target.gpu);
  target.gpu->has_weights = options.weights_are_on_device;
  return target;
}

bool can_run(const CompileOptions& options) {
  if (options.runner) return true;
  const Target target = target_of(options);
  return target.gpu ? !target.gpu->name.empty() : runs_here(target);
}

void require_measurable(const CompileOptions& options) {
  if (is_gpu_name(options.target) && !options.runner)
    within("tuning needs the device, or a runner that has it", [&] { find_gpu(options.target); });
  require<InputError>(can_run(options),
                      "tuning for {} must measure on such a processor: give a runner, as in ssh://user@host",
                      name_of(target_of(options)));
}

CompileOptions for_this_machine(CompileOptions options) {
  const Target target = target_of(options);
  if (target.gpu) {
    options.target = "native";
  } else if (!runs_here(target) || options.runner) {
    // Any level with vdpbf16ps would take this processor's rate for it.
    const char* alike = target.rates.bf16 > 1 ? "znver4" : "sapphirerapids";
    options.target = (runs_here(target) ? "" : "emulated-") + (target.has_bf16 ? alike : name_of(target));
  }
  options.runner = nullptr;
  return options;
}

}  // namespace strop
