#pragma once

#include "codegen/code_cache.h"
#include "plan/arrangement.h"
#include "plan/link.h"

namespace strop {

/// A group as LLVM IR, CUDA C or OpenCL C.
struct Generated {
  BuiltGroup built;                ///< its kernels have no code yet
  std::vector<std::string> texts;  ///< by kernel
};

/// A group's way from its schedule to text: kernels, loop IR, and then one text for each kernel.
Generated generate(const Group& group, const Schedule& schedule, const Target& target, Preparing preparing);

/// Turns one model into plans, on all cores, and remembers the groups that it has built.
class Generator {
 public:
  Generator(const Fused& model, CodeCache& cache, Preparing preparing = Preparing::here)
      : model_(model), cache_(cache), preparing_(preparing) {}

  Plan plan(const Arrangement& arrangement);

 private:
  BuiltGroup build(const Group& group, const Choice& choice) const;

  const Fused& model_;
  CodeCache& cache_;
  Preparing preparing_;
  std::map<std::pair<Digest, Choice>, BuiltGroup> built_;
};

}  // namespace strop
