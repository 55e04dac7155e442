#include "artifact/package.h"

#include <algorithm>

#include "base/atomic_write.h"
#include "base/files.h"
#include "base/version.h"
#include "device/choice.h"

namespace strop {

StoredPlan with_weights_in(Data& data, const Program& program) {
  const Plan& own = program.plan();
  const std::map<Place, std::string_view> weights = program.weights_of_a_run();
  Plan plan;
  static_cast<Signature&>(plan) = own;
  plan.outputs = own.outputs;
  plan.run = own.run;
  plan.may_replace = own.may_replace;
  plan.threads = own.threads;
  plan.instructions = own.instructions;
  plan.device = own.device;
  std::map<Place, int64_t> offsets;
  for (Step& step : plan.run.steps) {
    for (Place& place : step.buffers) {
      if (!weights.contains(place)) continue;
      const std::string_view bytes = weights.at(place);
      const auto [entry, is_new] = offsets.try_emplace(place);
      if (is_new) entry->second = data.add(bytes);
      place = {Place::Kind::prepared, entry->second};
      // A device gets copies, and so must know where the last one ends.
      if (is_gpu_name(own.instructions))
        plan.prepared_bytes = std::max(plan.prepared_bytes, place.index + std::ssize(bytes));
    }
  }
  return stored(std::move(plan));
}

void Package::add_build(const Interface& interface, const std::string& target, int threads,
                        std::string explanation) {
  const auto without_hints = [](Interface described) {
    for (Terminal& input : described.inputs) input.typical_shape.clear();
    return described;
  };
  if (index_.builds.empty()) index_ = {version(), interface, {}};
  require(without_hints(interface) == without_hints(index_.interface),
          "the models differ in their inputs or outputs, so they cannot share an artifact");
  require(std::ranges::count(index_.builds, target, &StoredBuild::target) == 0,
          "an artifact has one build for each target, but {} is there twice", target);
  index_.builds.push_back({target, threads, {}, std::move(explanation)});
}

void Package::set_buffers(std::span<const std::string> names, std::span<const TensorView> values) {
  std::vector<StoredBuffer> buffers;
  for (const auto& [data, dtype, shape] : values) {
    const int64_t offset =
        data_.add({static_cast<const char*>(data), static_cast<size_t>(bytes_of(dtype, shape))});
    buffers.push_back({names[buffers.size()], dtype, {shape.begin(), shape.end()}, offset});
  }
  require(index_.builds.size() == 1 || buffers == index_.buffers,
          "the models differ in the buffers that they write to, so they cannot share an artifact");
  index_.buffers = std::move(buffers);
}

void Package::set_language_model(const generation::LanguageModel& model) {
  require(index_.builds.size() == 1 || model == index_.language_model,
          "the models differ in their caches or their generation settings, so they cannot share an artifact");
  index_.language_model = model;
}

void Package::add_variant(Scope scope, Flow flow, std::span<const Program* const> programs,
                          const MappedFiles& files) {
  files_.insert(files_.end(), files.begin(), files.end());
  StoredVariant variant{std::move(scope), std::move(flow), {}};
  for (const Program* program : programs) variant.programs.push_back(with_weights_in(data_, *program));
  index_.builds.back().variants.push_back(std::move(variant));
}

void Package::save(const std::string& path) const {
  const auto kinds_of_call = [](const StoredBuild& build) { return build.variants.size(); };
  const auto [fewest, most] = std::ranges::minmax_element(index_.builds, {}, kinds_of_call);
  if (!index_.builds.empty() && kinds_of_call(*fewest) != kinds_of_call(*most)) {
    warn(fmt::format(
        "the model for {} has met kinds of call that the one for {} has not, and will refuse them there",
        most->target, fewest->target));
  }
  std::unique_ptr<FileImage> image;
  while_unchanged(files_, [&] { image = std::make_unique<FileImage>(index_, data_); });
  create_parent_folders(path);
  write_atomically(path, image->parts(), Owner::user, [&] {
    for (const MappedFile* file : files_) file->require_unchanged();
  });
}

}  // namespace strop
