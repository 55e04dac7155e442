#pragma once

#include <deque>

#include "artifact/file.h"
#include "artifact/state.h"
#include "base/host.h"
#include "generation/generator.h"

namespace strop {

/// What an artifact says of itself. The last three fields are those of the build that was chosen.
struct Description {
  Interface interface;
  std::string producer;
  std::vector<std::string> targets;
  std::string target;
  int threads = 1;
  std::string explanation;
};

/// Chooses the best build that `host` runs, and the threads that it would use there. If it runs none, this
/// throws an Error that names what it lacks for each.
Description describe(const Index& index, int threads, const Host& host);
/// Chooses the best build that this machine runs, or else the first.
Description describe(const Index& index);

/// A saved model, ready to run from any number of threads. Its weights stay where they are.
class Artifact {
 public:
  /// Zero `threads` means as many as it was compiled for, or fewer if this process has fewer cores.
  static std::unique_ptr<Artifact> open(const std::string& path, int threads = 0);
  /// `bytes` must outlive it, and start at a cache line.
  Artifact(std::string_view bytes, int threads) : Artifact(read_artifact(bytes), threads) {}
  Artifact(FileContents contents, int threads);

  const Description& description() const { return description_; }

  /// `arguments` has one for each input. Returns the number of the variant that served the call.
  int run(std::span<const Argument> arguments, const Caller& caller, State& state);

  /// Null unless the model generates. The artifact must outlive it.
  std::unique_ptr<generation::Generator> new_generator() const;

  const Flow& flow(int variant) const { return variants_.at(variant).runner->flow(); }

 private:
  struct Variant {
    Scope scope;
    std::deque<Program> programs{};
    std::unique_ptr<FlowRunner> runner{};
  };

  /// The first variant that suits the call, once it has broken the `refuted` assumptions.
  int variant_for(std::span<const Argument> arguments, const std::vector<Digest>& refuted) const;

  std::unique_ptr<MappedFile> file_;
  Description description_;
  std::deque<Variant> variants_;
  std::vector<StoredBuffer> buffers_;
  std::string_view data_;
  std::optional<generation::LanguageModel> language_model_;
};

}  // namespace strop
