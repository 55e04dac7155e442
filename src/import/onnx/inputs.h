#pragma once

#include "import/control/flow_builder.h"
#include "import/onnx/model.h"
#include "runtime/flow_runner.h"

namespace strop::onnx {

using control::as_tensor, control::type_of;
using control::FlowBuilder, control::Item, control::Items, control::OpenShape, control::Refuted,
    control::Sequence, control::Type;
using ops::Value;

/// A shape for some of a model's inputs, by name.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

struct ImportOptions {
  InputShapes fixed{};                     ///< makes named dimensions constant, wherever they appear
  InputShapes examples{};                  ///< gives the hints of those that stay symbolic
  std::map<std::string, int64_t> named{};  ///< fixes dimensions by their own names
};

/// The inputs whose values, and the dimensions whose sizes, an operator needs before it can be compiled:
/// axes, for example. The model is then compiled for each value that it is called with.
struct Demands {
  std::set<std::string> values;
  std::set<std::string> sizes;
  bool unties_all = false;  ///< no two dimensions are taken for equal because they share a name

  bool operator==(const Demands&) const = default;
};

/// The dynamic sizes that a variant takes from its call as constants.
enum class FixedSizes : uint8_t {
  unusual,  ///< those that are demanded, 0 or huge
  ones,     ///< also those that are 1
  all,
};

/// A model's inputs, and what a call can change about them that one compilation does not cover.
class Inputs {
 public:
  struct Input : Declaration {
    DType dtype = DType::float32;
    bool has_initializer = false;
    std::string prefix;  ///< with an axis after it, the name of a dimension that the model gives none
  };

  Inputs(const Body& graph, const ImportOptions& options);

  /// Those with an initializer come last. Every dimension that is not fixed has a name.
  const std::vector<Input>& all() const { return inputs_; }

  /// Its example's, or a guess. Empty for an input of unknown rank.
  std::optional<std::vector<int64_t>> typical_shape(const Input& input) const;

  /// Dimensions that share a name are one size, but in a call in which they differ.
  bool share_names() const { return !shared_.empty(); }

  /// Equal for calls that one compilation serves, and empty for the usual ones. Throws an InputError for an
  /// argument that is missing or has the wrong type.
  std::string variant_of(std::span<const Argument> call, const Demands& demands, FixedSizes fixed) const;

  /// Whether the model can be imported with no call in hand.
  bool are_settled(const Demands& demands) const;

  /// Makes them the parameters of the draft's main block. With no `call`, they are the usual ones.
  std::map<std::string, Item> add_to(FlowBuilder& builder, Flow& flow, std::span<const Argument> call,
                                     const Demands& demands, FixedSizes fixed) const;

 private:
  using Names = std::set<std::string>;

  /// The shared names whose dimensions each get a size of their own.
  Names untied_in(std::span<const Argument> call, const Demands& demands) const;
  bool is_fixed_by_call(const Dimension& dimension, int64_t size, const Demands& demands,
                        FixedSizes fixed) const;

  std::vector<Input> inputs_;
  std::map<std::string, int64_t> examples_;  // by dimension
  std::map<std::string, int64_t> guesses_;
  Names may_be_empty_;
  std::map<std::string, std::vector<std::pair<size_t, size_t>>> shared_;  // by name, each input and axis
};

}  // namespace strop::onnx
