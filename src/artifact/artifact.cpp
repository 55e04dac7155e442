#include "artifact/artifact.h"

#include "base/numbers.h"
#include "base/target.h"
#include "base/text.h"
#include "device/choice.h"

namespace strop {
namespace {

constexpr std::string_view advice =
    "An artifact serves the kinds of call that the model had met when it was saved: make such a call first, "
    "or give it to `strop build` as --input";

/// Why the argument is not what a variant expects. Empty if it is.
std::string objection_to(const Terminal& input, const Expectation& expected, const Argument& argument) {
  if (argument.form != expected.form)
    return fmt::format("input '{}' is {}", input.name, argument.form == Form::nothing ? "missing" : "given");
  if (expected.rank && *expected.rank != (argument.tensors.empty() ? -1 : length(argument.tensors[0].shape)))
    return fmt::format("the tensors of input '{}' have other ranks", input.name);
  if (!expected.bytes || argument.tensors.empty()) return "";
  const auto& [data, dtype, shape] = argument.tensors[0];
  const std::string_view given(static_cast<const char*>(data), bytes_of(dtype, shape));
  return given == *expected.bytes ? "" : fmt::format("input '{}' has other values", input.name);
}

/// Throws an InputError unless the tensors suit the flow's signature.
void check_sizes(const Flow& flow, std::span<const Argument> arguments) {
  std::vector<TensorView> tensors;
  for (const int number : flow.arguments) {
    if (arguments[number].form == Form::tensor) tensors.push_back(arguments[number].tensors[0]);
  }
  std::vector<int64_t> sizes(flow.signature.sizes.size());
  bind_sizes(flow.signature, tensors, sizes);
}

/// Checks what no variant could change: an argument's form and type.
void require_suitable(const Terminal& input, const Argument& argument) {
  if (argument.form == Form::nothing) {
    require<InputError>(input.is_optional, "input '{}' is missing", input.name);
    return;
  }
  require<InputError>(argument.form == input.form, "input '{}' must be {}", input.name,
                      input.form == Form::sequence ? "a list of arrays" : "one array");
  for (const TensorView& tensor : argument.tensors) {
    require<InputError>(tensor.dtype == input.dtype, "input '{}' has type {}, but the model takes {}",
                        input.name, name_of(tensor.dtype), name_of(input.dtype));
  }
}

/// What keeps `host` from running the build, or empty. Another machine's worker looks for GPUs itself, when
/// it opens the artifact.
std::string obstacle_to(const StoredBuild& build, const Host& host) {
  if (is_gpu_name(build.target)) {
    const std::string cause = host == this_host() ? why_no_gpu(build.target) : "";
    return cause.empty() ? "" : fmt::format("for {}, {}", build.target, cause);
  }
  const std::string missing = missing_features(build.target, host.features);
  return missing.empty() ? "" : fmt::format("{} needs {}", build.target, missing);
}

/// CUDA comes before OpenCL, and that before any processor. Null if none runs.
const StoredBuild* best_build(const Index& index, const Host& host) {
  const auto rank = [](const StoredBuild& build) {
    const bool is_gpu = is_gpu_name(build.target);
    return std::tuple(is_gpu, build.target.starts_with("cuda"), is_gpu ? 0 : rank_of_level(build.target),
                      build.target);
  };
  const StoredBuild* best = nullptr;
  for (const StoredBuild& build : index.builds) {
    if ((best == nullptr || rank(build) > rank(*best)) && obstacle_to(build, host).empty()) best = &build;
  }
  return best;
}

Description description_of(const Index& index, const StoredBuild& build) {
  Description description{index.interface, index.producer, {},
                          build.target,    build.threads,  build.explanation};
  for (const StoredBuild& each : index.builds) description.targets.push_back(each.target);
  return description;
}

}  // namespace

Description describe(const Index& index, int threads, const Host& host) {
  require<InputError>(threads >= 0 && threads <= most_threads, "threads must be from 1 to {}, not {}",
                      most_threads, threads);
  const StoredBuild* best = best_build(index, host);
  if (best == nullptr) {
    const auto need = [&](const StoredBuild& build) { return obstacle_to(build, host); };
    const bool are_gpus = std::ranges::all_of(index.builds, is_gpu_name, &StoredBuild::target);
    fail("{} can run none of its targets: {}. Build it with --target {}",
         are_gpus ? "the machine" : host.processor, join(index.builds, need, "; "),
         name_of(make_target("native", 1, host)));
  }
  Description description = description_of(index, *best);
  description.threads = threads > 0 ? threads : std::max(std::min(best->threads, host.cores), 1);
  return description;
}

Description describe(const Index& index) {
  const StoredBuild* best = best_build(index, this_host());
  return description_of(index, best != nullptr ? *best : index.builds.at(0));
}

std::unique_ptr<Artifact> Artifact::open(const std::string& path, int threads) {
  auto file = std::make_unique<MappedFile>(path);
  auto artifact = within(path, [&] { return std::make_unique<Artifact>(read_artifact(*file), threads); });
  for (Variant& variant : artifact->variants_) variant.runner->files = {file.get()};
  artifact->file_ = std::move(file);
  return artifact;
}

Artifact::Artifact(FileContents contents, int threads) {
  auto& [index, data] = contents;
  description_ = describe(index, threads, this_host());
  const Interface& interface = description_.interface;
  buffers_ = std::move(index.buffers);
  data_ = data;
  language_model_ = std::move(index.language_model);
  for (const auto& [name, dtype, shape, offset] : buffers_) {
    const bool has_shape = std::ranges::all_of(shape, [](int64_t size) { return size >= 0; });
    require(has_shape && offset >= 0 && bytes_of(dtype, shape) <= std::ssize(data) - offset,
            "its index is damaged: buffer '{}' lies outside its data", name);
  }
  StoredBuild& build = *std::ranges::find(index.builds, description_.target, &StoredBuild::target);
  for (auto& [scope, flow, plans] : build.variants) {
    const bool suits_interface = scope.inputs.size() == interface.inputs.size() &&
                                 flow.outputs.size() == interface.outputs.size() + buffers_.size();
    require(suits_interface || language_model_,
            "its index is damaged: a variant has other inputs or outputs than the model");
    Variant& variant = variants_.emplace_back(Variant{std::move(scope)});
    std::vector<Program*> programs;
    for (StoredPlan& plan : plans) {
      plan.plan.threads = description_.threads;
      programs.push_back(&variant.programs.emplace_back(loaded(std::move(plan)),
                                                        reinterpret_cast<const std::byte*>(data.data())));
    }
    variant.runner = std::make_unique<FlowRunner>(std::move(flow), std::move(programs));
  }
}

std::unique_ptr<generation::Generator> Artifact::new_generator() const {
  if (!language_model_) return nullptr;
  require(!variants_.empty(), "its index is damaged: it has no program");
  FlowRunner* encoder = variants_.size() > 1 ? variants_[1].runner.get() : nullptr;
  return std::make_unique<generation::Generator>(
      generation::Network{*language_model_, variants_[0].runner.get(), encoder});
}

int Artifact::variant_for(std::span<const Argument> arguments, const std::vector<Digest>& refuted) const {
  std::string objection;
  std::exception_ptr wrong_sizes;
  for (int number = 0; number < length(variants_); ++number) {
    const Scope& scope = variants_[number].scope;
    if (scope.refuted != refuted) continue;
    std::string own;
    for (size_t i = 0; i < arguments.size() && own.empty(); ++i)
      own = objection_to(description_.interface.inputs[i], scope.inputs[i], arguments[i]);
    if (!own.empty()) {
      objection = own;
      continue;
    }
    try {
      if (variants_.size() > 1) check_sizes(flow(number), arguments);  // otherwise its run does
      return number;
    } catch (const InputError&) {
      if (!wrong_sizes) wrong_sizes = std::current_exception();
    }
  }
  if (wrong_sizes) std::rethrow_exception(wrong_sizes);
  fail<Unsupported>("the model was not compiled for a call in which {}. {}",
                    objection.empty() ? "its sizes are related as these are" : objection, advice);
}

int Artifact::run(std::span<const Argument> arguments, const Caller& caller, State& state) {
  require<Unsupported>(!language_model_,
                       "the model is a generator: use `strop generate`, or strop_generate in C");
  const std::vector<Terminal>& inputs = description_.interface.inputs;
  require<InputError>(arguments.size() == inputs.size(), "the model takes {} inputs, but got {}",
                      inputs.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) require_suitable(inputs[i], arguments[i]);
  for (std::vector<Digest> refuted;;) {
    const int number = variant_for(arguments, refuted);
    try {
      FlowRunner& runner = *variants_[number].runner;
      buffers_.empty() ? runner.run(arguments, caller)
                       : state.run(runner, buffers_, data_, arguments, caller);
      return number;
    } catch (const WrongAssumption& wrong) {
      refuted.push_back(wrong.assumption);
    }
  }
}

}  // namespace strop
