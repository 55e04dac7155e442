#pragma once

#include "codegen/code_cache.h"
#include "plan/arrangement.h"
#include "plan/link.h"

namespace strop {

struct Generated {
  BuiltGroup built;
  std::vector<std::string> objects;  ///< by kernel
};

Generated generate(const Group& group, const Schedule& schedule, const Target& target, CodeCache& cache);

/// Turns one model into plans, on all cores, and remembers the groups that it has built.
class Generator {
 public:
  Generator(const Fused& model, CodeCache& cache) : model_(model), cache_(cache) {}

  Plan plan(const Arrangement& arrangement);

 private:
  BuiltGroup build(const Group& group, const Choice& choice) const;

  const Fused& model_;
  CodeCache& cache_;
  std::map<std::pair<Digest, Choice>, BuiltGroup> built_;
};

}  // namespace strop
