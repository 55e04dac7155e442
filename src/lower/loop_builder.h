#pragma once

#include <functional>
#include <map>

#include "base/target.h"
#include "lower/loop_ir.h"

namespace strop {

using Regs = std::vector<Reg>;

/// Builds a LoopFunction. A pure instruction is made once, in the outermost loop that has its operands, so
/// emitters write each value where they need it and get common subexpressions and hoisting for free.
/// Scalar operands are splatted to match vector ones.
class LoopBuilder {
 public:
  explicit LoopBuilder(const Target& target) : target_(target), open_(1) {}

  /// Whether Op::fma rounds only once.
  bool has_fma() const { return target_.has_fma; }
  /// Whether a call is inlined, and so is cheap for float32 too, as on a GPU.
  bool has_library() const { return target_.gpu.has_value(); }
  /// Whether Code::scale exists for such a value.
  bool can_scale(Reg x) const { return type_of(x).lanes == 16 && target_.emulator.empty() && !target_.gpu; }

  const Instruction& at(Reg reg) const { return function_[reg]; }
  Type type_of(Reg reg) const { return at(reg).type; }
  /// How many loops and branches enclose the instruction.
  int depth_of(Reg reg) const { return places_[static_cast<size_t>(reg)].depth; }
  /// False once the loop or branch that holds it has ended.
  bool is_visible(Reg reg) const;

  /// An instruction whose value depends only on its operands. It may run even where its loop does not.
  Reg pure(Instruction instruction);
  /// A load, store or prefetch, which stays where it is put.
  Reg effect(Instruction instruction);

  /// A load that is made once among equal ones, until `forget_loads`.
  Reg shared_load(Instruction instruction);
  void forget_loads() { loaded_.clear(); }

  /// See Instruction::is_short.
  void mark_as_short(Reg reg) { function_[reg].is_short = true; }

  Reg argument(KernelArgument which);
  Reg constant(Type type, Number value) { return pure({.type = type, .value = value}); }
  Reg integer(int64_t value, Element element = Element::int64) {
    return constant({element}, {.integer = value});
  }
  Reg real(double value) { return constant({Element::float32}, {.real = static_cast<float>(value)}); }
  Reg apply(Op op, Regs operands);
  Reg apply(Code code, Regs operands);
  Reg convert(Code code, Reg x, Element element);
  Reg splat(Reg x, int lanes);
  Reg lanes_from(Reg x, int first, int count);
  Reg swap_lanes(Reg x, int mask);
  /// pointer + index × bytes.
  Reg offset(Reg pointer, Reg index, int bytes);

  using LoopBody = std::function<Regs(Reg counter, const Regs& carried)>;
  /// Returns the carried values after the last iteration.
  Regs loop(Reg count, Trips trips, const Regs& initial, const LoopBody& body);
  void branch(Reg condition, const std::function<void()>& body, Trips trips = Trips::any);

  /// Whether the instructions that are being made follow an earlier call with this key.
  bool is_repeated(Reg key);

  /// Runs `part` for 0 to `count` - 1, and then lets their instructions take turns. No part may store what
  /// another touches.
  void interleave(int count, const std::function<void(int)>& part);

  LoopFunction finish();

 private:
  struct Scope {
    int id = 0;
    Regs body;
  };
  struct Place {
    int depth;
    int scope;
  };
  using Key = std::tuple<Code, Type, Op, int64_t, int64_t, Regs>;

  Reg define(Instruction instruction, int depth);
  Regs with_equal_lanes(Regs operands);
  void visit_needs(Reg reg, const std::function<void(Reg)>& visit) const;
  bool is_open(const Place& place) const;
  void open();
  void close(Reg owner);

  const Target& target_;
  LoopFunction function_;
  std::vector<Place> places_;
  std::vector<Scope> open_;
  int scopes_ = 1;
  std::map<Key, Reg> made_;
  std::map<Reg, Place> keys_;
  std::map<std::pair<Type, Regs>, Reg> loaded_;
};

}  // namespace strop
