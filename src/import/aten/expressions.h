#pragma once

#include <nlohmann/json.hpp>

#include "import/control/flow_builder.h"

namespace strop::aten {

using Json = nlohmann::json;

/// Sizes and Python numbers, as `python/strop/_torch/sizes.py` encodes them.
class Expressions {
 public:
  /// What the graph's own operators have found so far, by symbol.
  struct Found {
    std::map<std::string, Sym> sizes;
    std::map<std::string, ops::Value> items;
  };

  /// If it `invents`, a symbol that nothing has found gets a stand-in, so that each operator can be judged
  /// alone.
  Expressions(control::FlowBuilder& flow, const Json& sizes, bool invents);

  Sym size_of(const Json& e);
  /// An int64, a float64 or a boolean, with no axes.
  ops::Value number_of(const Json& e);

  /// Whether all its symbols have been found.
  bool is_known(const Json& e) const;
  /// Takes the sizes of `x` for those in `shape` that are symbols which are still to be found.
  void find_in(const Json& shape, ops::Value x);

  Found found;

 private:
  control::FlowBuilder& flow_;
  std::vector<Sym> given_;
  bool invents_;
};

}  // namespace strop::aten
