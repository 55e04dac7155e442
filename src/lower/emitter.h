#pragma once

#include <set>

#include "base/target.h"
#include "kernel/kernel.h"
#include "lower/loop_builder.h"

namespace strop {

/// What the emitters of one kernel's stages share: its buffers, and the value of each index variable.
class Emitter {
 public:
  Emitter(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target);

  Reg pointer_to(int buffer) const { return pointers_.at(buffer); }
  /// Whether the buffer is one value that the kernel does not write, such as a scale.
  bool is_fixed_value(int buffer) const { return fixed_values_.contains(buffer); }
  /// Whether the buffer is likely too large for the threads' own caches.
  bool is_distant(int buffer) const { return distant_.contains(buffer); }
  /// Whether its elements are a whole number of groups of `size`.
  bool has_whole_groups(int buffer, int64_t size) const {
    return buffer >= 0 && buffer < length(buffers_) && buffers_[buffer].elements % size == 0;
  }
  /// Returns a pointer to that much more of the work item's scratch, at the start of a cache line.
  Reg reserve_scratch(const Sym& bytes);
  /// Gives a buffer its memory. Numbers below zero are free for an emitter's own.
  void place(int buffer, Reg pointer) { pointers_[buffer] = pointer; }
  const Sym& scratch_bytes() const { return scratch_bytes_; }

  void bind(const Var& variable, Reg value) { values_[{variable.kind, variable.id}] = value; }
  /// The number of the work item that is being run, of `count`.
  Var work_item_of(const Sym& count) { return variable_for(code.argument(KernelArgument::work_item), count); }
  /// Binds the kernel's parallel axes to their values at this position among them.
  void bind_work_item(const Kernel& kernel, const Var& position);
  /// A new variable in [0, extent) that has this value.
  Var variable_for(Reg value, const Sym& extent);

  /// An int64, which is a vector if it depends on the lane.
  Reg index(const Sym& e);
  /// The terms of `e` but its constant, each with its value: outermost loops first, and vectors last.
  std::vector<std::pair<Term, Reg>> terms_by_depth(const Sym& e);
  /// Whether margin ≥ 0.
  Reg holds(const Sym& margin);

  using CarryingBody = std::function<Regs(const Sym& counter, const Regs& carried)>;
  /// Passes values from each iteration to the next, and returns those after the last.
  Regs loop(const Sym& extent, const Regs& initial, const CarryingBody& body);
  void loop(const Sym& extent, const std::function<void(const Sym& counter)>& body);
  /// One loop for each axis. `body` gets `outer` with the axes' counters added.
  void loops(const std::vector<Var>& axes, const Substitution& outer,
             const std::function<void(const Substitution&)>& body);
  /// Calls `emit` for each stage, within its loops from number `depth` on.
  void in_their_loops(std::span<const Stage> stages, const std::function<void(const Stage&)>& emit,
                      size_t depth = 0);
  /// Runs `body` where margin ≥ 0.
  void where(const Sym& margin, const std::function<void()>& body);

  LoopBuilder code;
  const Target& target;
  const Var lane;
  /// Where a GPU's threads each need scratch of their own, `reserve_scratch` makes room for all of them.
  struct ScratchShare {
    Sym thread = 0;
    Sym threads = 1;
  };
  ScratchShare scratch_share;

 private:
  /// For a GPU: marks `value`, which is that of `e`, if an int32 can hold it.
  void note_range(Reg value, const Sym& e);
  Reg atom(const Atom& atom);
  Reg variable(const Var& variable);
  Reg quotient(const Sym& dividend, const Sym& divisor);
  Reg entry(KernelArgument table, int number, Element element);

  const std::vector<Buffer>& buffers_;
  std::map<int, Reg> pointers_;
  std::set<int> fixed_values_;
  std::set<int> distant_;
  std::map<std::pair<VarKind, int>, Reg> values_;
  Sym scratch_bytes_;
  int counters_ = 0;
};

// One function for each kind of stage, in a file of its own.
void emit_map(Emitter& emitter, const Stage& stage);
void emit_reduce(Emitter& emitter, const Stage& stage);
void emit_steps(Emitter& emitter, const Stage& stage);  ///< a scan or a scatter
void emit_sort(Emitter& emitter, const Stage& stage);
void emit_gpu_sort(Emitter& emitter, const Stage& stage);
void emit_contract(Emitter& emitter, const Stage& stage, const Tiling& tiling);

}  // namespace strop
