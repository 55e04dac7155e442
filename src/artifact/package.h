#pragma once

#include "artifact/file.h"
#include "runtime/program.h"

namespace strop {

/// Adds the weights that the program's runs read to `data`, and returns a plan that finds them there.
StoredPlan with_weights_in(Data& data, const Program& program);

/// Compiled models on their way into one artifact.
class Package {
 public:
  /// Starts the model for another target. Throws unless it takes and gives what the others do.
  void add_build(const Interface& interface, const std::string& target, int threads, std::string explanation);
  /// Gives the latest build its state, as row-major tensors. Throws unless the other builds have the same.
  void set_buffers(std::span<const std::string> names, std::span<const TensorView> values);
  /// Makes the latest build a generator. Throws unless the other builds are the same one.
  void set_language_model(const generation::LanguageModel& model);
  /// Adds to the latest build. `files` are those in which the programs read weights.
  void add_variant(Scope scope, Flow flow, std::span<const Program* const> programs,
                   const MappedFiles& files = {});
  /// A package copies no weights, so it can keep their owners alive.
  void keep(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }

  const Index& index() const { return index_; }
  const Data& data() const { return data_; }
  const MappedFiles& files() const { return files_; }
  void save(const std::string& path) const;

 private:
  Index index_;
  Data data_;
  MappedFiles files_;
  std::vector<std::shared_ptr<const void>> owners_;
};

}  // namespace strop
