#pragma once

#include "generation/language_model.h"
#include "runtime/flow.h"
#include "runtime/plan.h"

// What an artifact's index holds. `schema.h` says how it is written.

namespace strop {

/// A plan as plain data.
struct StoredPlan {
  Plan plan;  ///< its steps have no code
  std::vector<std::string> objects;
  std::vector<int> codes;  ///< the object of each step, those that prepare first
};

/// Takes the code out of the steps, and keeps each object once.
StoredPlan stored(Plan plan);
/// Loads the objects into executable memory. Throws an Error if they are for another architecture.
Plan loaded(StoredPlan stored);

/// An input or output, as its caller sees it.
struct Terminal {
  std::string name;
  DType dtype = DType::float32;
  Form form = Form::tensor;
  bool is_optional = false;
  std::optional<std::vector<int64_t>> shape{};  ///< with -1 for a size that varies; absent if the rank does
  std::vector<std::string> size_names{};        ///< by axis
  std::vector<int64_t> typical_shape{};         ///< of an input
  std::optional<int64_t> index_limit{};         ///< of an input that holds indices; 0 if it is not known

  bool operator==(const Terminal&) const = default;
};

/// What a variant takes for granted of one input, beyond its flow's signature.
struct Expectation {
  Form form = Form::tensor;
  std::optional<int> rank{};           ///< of a sequence's first tensor, or -1 for an empty one
  std::optional<std::string> bytes{};  ///< if its values were compiled in
};

/// Which calls a variant serves.
struct Scope {
  std::vector<Expectation> inputs;
  std::vector<Digest> refuted{};  ///< the assumptions of other variants that the call has broken, in order
};

/// The model for one kind of call.
struct StoredVariant {
  Scope scope;
  Flow flow;
  std::vector<StoredPlan> programs;  ///< already prepared: their weights are at offsets in the file's data
};

/// The model for one target.
struct StoredBuild {
  std::string target;
  int threads = 1;
  std::vector<StoredVariant> variants;
  std::string explanation;  ///< JSON, for people
};

struct Interface {
  std::vector<Terminal> inputs;
  std::vector<Terminal> outputs;
  std::string nesting{};  ///< JSON: how a Python caller's inputs and outputs are nested, if they are

  bool operator==(const Interface&) const = default;
};

/// A tensor that the model keeps from call to call. Each flow takes these after the interface's inputs, and
/// gives their new values after its outputs.
struct StoredBuffer {
  std::string name;
  DType dtype = DType::float32;
  std::vector<int64_t> shape;
  int64_t offset = 0;  ///< of its first value, in the file's data

  bool operator==(const StoredBuffer&) const = default;
};

struct Index {
  std::string producer;  ///< strop's version
  Interface interface;
  std::vector<StoredBuild> builds;
  std::vector<StoredBuffer> buffers{};
  /// If the model generates. The variants of a build are then its step and, if it has one, its encoder.
  std::optional<generation::LanguageModel> language_model{};
};

}  // namespace strop
