#include "driver/session.h"

#include "import/onnx/interface.h"

namespace strop {
namespace {

/// The one that has gone unused for longest makes room. They share their weights, but not their code.
constexpr size_t most_variants = 32;

/// Each failure takes a call to one more variant, and all of those must fit at once.
constexpr size_t most_failed_assumptions = most_variants - 1;

/// A model with many inputs can break an assumption for each. So after this many failures a variant takes all
/// the call's sizes of 1 for constants, and at last all its sizes.
constexpr size_t failures_before_fixing_ones = 3;
constexpr size_t failures_before_fixing_all = 28;

/// For a call that has broken these assumptions in turn. Fixing sizes renumbers the others, so what was
/// refuted before that is forgotten.
onnx::Variation variation_after(const onnx::Source& source, std::span<const Argument> call,
                                const std::vector<Digest>& failed) {
  using onnx::FixedSizes;
  for (const auto& [count, fixed] : {std::pair(failures_before_fixing_all, FixedSizes::all),
                                     std::pair(failures_before_fixing_ones, FixedSizes::ones)}) {
    if (failed.size() >= count && source.variant_of(call, fixed) != source.variant_of(call))
      return {{failed.begin() + static_cast<ptrdiff_t>(count), failed.end()}, fixed};
  }
  return {{failed.begin(), failed.end()}};
}

std::set<std::string> donated_in(const onnx::Source& source, std::span<const Argument> call) {
  std::set<std::string> names;
  for (size_t i = 0; i < call.size(); ++i) {
    if (call[i].is_donated) names.insert(source.inputs().all()[i].name);
  }
  return names;
}

MappedFiles files_read_by(const CompiledFlow& compiled, const onnx::Files& files) {
  std::set<const MappedFile*> read;
  for (const Compiled& segment : compiled.segments) {
    for (const void* weight : segment.program->borrowed_weights()) read.insert(files.holding(weight));
  }
  read.erase(nullptr);
  return {read.begin(), read.end()};
}

}  // namespace

Session::Session(std::shared_ptr<onnx::Source> source, CompileOptions options,
                 std::function<void(const CompiledFlow&)> compiled)
    : source_(std::move(source)), options_(std::move(options)), compiled_(std::move(compiled)) {
  options_.release_weights = [source = source_.get()] { source->files().release(); };
}

Session::Variants::iterator Session::keep(const std::string& key, Variant variant) {
  const ForkDelay delay;
  if (variants_.size() >= most_variants)
    variants_.erase(std::ranges::min_element(variants_, {}, last_use_of));
  return variants_.emplace(key, std::move(variant)).first;
}

std::shared_ptr<const CompiledFlow> Session::variant_for(std::span<const Argument> call,
                                                         const std::vector<Digest>& failed,
                                                         const TuningRequest* request) {
  const std::lock_guard lock(mutex_.get());
  onnx::Variation variation = variation_after(*source_, call, failed);
  variation.donated = donated_in(*source_, call);
  const auto key = [&] {
    std::string text = call.empty() ? "" : source_->variant_of(call, variation.fixed);
    for (const Digest& assumption : failed) text += assumption.hex();
    for (size_t i = 0; i < call.size(); ++i) text += call[i].is_donated ? fmt::format(" donates {}", i) : "";
    return text;
  };
  auto found = variants_.find(key());
  if (found == variants_.end()) {
    variation.is_for_gpu = target_of(options_).gpu.has_value();
    std::shared_ptr<const CompiledFlow> compiled;
    while_unchanged(source_->files().all(), [&] {
      compiled = nullptr;
      const std::optional<onnx::Imported> imported = source_->import(call, variation);
      if (!imported) return;
      compiled = std::make_shared<const CompiledFlow>(
          compile_flow(imported->draft, imported->weights.data, options_, request));
    });
    if (!compiled) return nullptr;
    compiled->runner->files = files_read_by(*compiled, source_->files());
    Variant variant{compiled, {onnx::expectations_of(*source_, call), failed}, !variation.donated.empty()};
    found = keep(key(), std::move(variant));  // importing may have added to what the key holds
    if (compiled_) compiled_(*found->second.compiled);
  }
  found->second.last_use = ++uses_;
  return found->second.compiled;
}

template <class Attempt>
std::shared_ptr<const CompiledFlow> Session::until_it_holds(Attempt attempt) {
  for (std::vector<Digest> failed;;) {
    try {
      return attempt(failed);
    } catch (const WrongAssumption& wrong) {
      require<Unsupported>(failed.size() < most_failed_assumptions, "{}", wrong.what());
      failed.push_back(wrong.assumption);
    }
  }
}

Calibration Session::calibrate(std::span<const std::vector<Argument>> calls,
                               const CalibrationRequest& request) {
  const auto variant_of = [&](size_t i) {
    return within(fmt::format("calibration batch {}", i), [&] { return source_->variant_of(calls[i]); });
  };
  require<InputError>(!calls.empty(), "the calibration data is empty");
  Calibration calibration;
  const auto attempt = [&](const std::vector<Digest>& failed) {
    variant_of(0);  // so that a bad first batch is named as one
    const std::optional<onnx::Imported> imported =
        source_->import(calls[0], {.refuted = {failed.begin(), failed.end()}});
    for (size_t i = 1; i < calls.size(); ++i) {
      require<InputError>(
          variant_of(i) == variant_of(0),
          "calibration batch {} differs from the first in its ranks, empty axes or given inputs", i);
    }
    calibration = {request.tolerance};
    if (imported)
      calibration = calibrate_flow(imported->draft, imported->weights.data, calls, request, options_);
    return nullptr;
  };
  while_unchanged(source_->files().all(), [&] { until_it_holds(attempt); });
  options_.lowering.recipe = calibration.recipe;
  return calibration;
}

void Session::prepare(std::span<const Argument> example, const std::optional<Tuning>& tuning,
                      const Report& report) {
  const TuningRequest request{tuning.value_or(Tuning()), example, report};
  until_it_holds([&](const std::vector<Digest>& failed) {
    return variant_for(example, failed, tuning ? &request : nullptr);
  });
}

std::shared_ptr<const CompiledFlow> Session::run(std::span<const Argument> arguments, const Caller& caller) {
  require<InputError>(arguments.size() == source_->inputs().all().size(),
                      "the model takes {} inputs, but got {}", source_->inputs().all().size(),
                      arguments.size());
  return until_it_holds([&](const std::vector<Digest>& failed) {
    const std::shared_ptr<const CompiledFlow> variant = variant_for(arguments, failed);
    variant->runner->run(arguments, caller);
    return variant;
  });
}

void Session::cover(std::span<const Argument> call) {
  // Only a run shows which assumptions fail. Where the target cannot run, a plain build for this machine
  // does.
  Session rehearsal(source_, {.opt_level = 1, .database = options_.database});
  until_it_holds([&](const std::vector<Digest>& failed) {
    std::shared_ptr<const CompiledFlow> variant = variant_for(call, failed);
    if (std::ranges::none_of(variant->runner->flow().main.actions, assumes)) return variant;
    const auto runnable = can_run(options_) ? variant : rehearsal.variant_for(call, failed);
    runnable->runner->run(call, discarding_caller(Team::own));
    return variant;
  });
}

void Session::add_to(Package& package, std::string explanation) {
  const std::lock_guard lock(mutex_.get());
  require(!variants_.empty(),
          "the model's inputs decide its ranks or axes, so it needs example inputs to be saved");
  const CompiledFlow& first = *variants_.begin()->second.compiled;
  package.add_build(onnx::interface_of(*source_), first.target.instructions(), first.target.threads,
                    std::move(explanation));
  for (const auto& [key, variant] : variants_) {
    if (variant.is_in_place) continue;
    package.add_variant(variant.scope, variant.compiled->runner->flow(), variant.compiled->programs(),
                        variant.compiled->runner->files);
    package.keep(variant.compiled);
  }
  package.keep(source_);
}

std::shared_ptr<const CompiledFlow> Session::latest() const {
  const std::lock_guard lock(mutex_.get());
  const auto found = std::ranges::max_element(variants_, {}, last_use_of);
  return found == variants_.end() ? nullptr : found->second.compiled;
}

}  // namespace strop
