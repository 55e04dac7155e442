#include "lower/maths.h"
#include "lower/point.h"
#include "lower/real.h"

// A GPU's thread sorts a row by merging, from the bottom up and without branches.
//
// To find the first k of n, the row is taken in stretches of k, k, 2k, 4k, ... Only elements that beat the
// k-th so far join the next sort, and unless the row is ordered backwards, those are about k each time.

namespace strop {
namespace {

/// An entry is two int64: a key, and the position that it came from.
enum class Field : uint8_t { key, origin };
constexpr int entry_bytes = 2 * sizeof(int64_t);

class SortEmitter {
 public:
  SortEmitter(Emitter& emitter, const Stage& stage)
      : emitter_(emitter),
        code_(emitter.code),
        stage_(stage),
        source_(stage.reduced[0]),
        rank_(stage.reduced[1]) {}

  void emit() {
    // A merge reads one entry past a run that is used up, and ignores it.
    const Sym bytes = (source_.extent + 1) * entry_bytes;
    const Regs halves{emitter_.reserve_scratch(bytes), emitter_.reserve_scratch(bytes)};
    const Whole stretches = doublings(whole(ceil_div(source_.extent, max(rank_.extent, 1)))) + 1;
    emitter_.loops(stage_.axes, {}, [&](const Substitution& row) {
      const Reg sorted =
          code_.loop(stretches.reg, Trips::at_least_one, halves, [&](Reg stretch, const Regs& buffers) {
            return sort(buffers, collect(row, buffers[0], {&code_, stretch}));
          })[0];
      emitter_.loop(rank_.extent, [&](const Sym& n) {
        Point(emitter_, at(row, rank_, n), {}, read(sorted, whole(n), Field::origin)).finish(stage_);
      });
    });
  }

 private:
  static Substitution at(Substitution row, const Var& axis, const Sym& index) {
    row.emplace_back(axis, index);
    return row;
  }

  Whole whole(const Sym& e) { return {&code_, emitter_.index(e)}; }
  Whole least(Whole a, Whole b) { return {&code_, emit_operation(code_, Op::min, {a.reg, b.reg})}; }
  Whole one_if(Reg condition) { return {&code_, code_.convert(Code::convert, condition, Element::int64)}; }

  /// How often 1 must be doubled to reach n: the exponent of 2n - 1. Not every GPU has float64, and where
  /// float32 rounds up, one more changes nothing.
  Whole doublings(Whole n) {
    const Whole bits = bits_of(Real{&code_, (n + n + -1).reg}.as(Element::float32).with(Op::abs));
    return {&code_, code_.convert(Code::convert, ((bits >> 23) + -127).reg, Element::int64)};
  }

  /// Appends a stretch's candidates to the best so far, and returns how many entries there are then.
  Whole collect(const Substitution& row, Reg entries, Whole stretch) {
    const Whole kept = whole(rank_.extent);
    const Reg is_first = stretch < 1;
    const Whole reach = kept.with(Code::shift_left, stretch);
    const Whole start = select(is_first, whole(0), reach >> 1);
    const Reg threshold = read(entries, whole(max(rank_.extent - 1, 0)), Field::key);
    const Whole length = least(reach, whole(source_.extent)) - start;
    const Regs before{select(is_first, whole(0), kept).reg};
    const auto append = [&](Reg step, const Regs& count) {
      const Whole position = start + Whole{&code_, step};
      const Var index = emitter_.variable_for(position.reg, source_.extent);
      const Reg key = Point(emitter_, at(row, source_, index)).value(cast(stage_.term, DType::int64));
      write(entries, {&code_, count[0]}, key, position.reg);
      const Reg stays = code_.apply(Op::bit_or, {is_first, code_.apply(Op::less, {key, threshold})});
      return Regs{(Whole{&code_, count[0]} + one_if(stays)).reg};
    };
    return {&code_, code_.loop(length.reg, Trips::any, before, append)[0]};
  }

  /// The two buffers, with the one that holds the result first.
  Regs sort(const Regs& buffers, Whole count) {
    return code_.loop(doublings(count).reg, Trips::any, buffers, [&](Reg pass, const Regs& both) {
      merge_runs(both[0], both[1], count, whole(1).with(Code::shift_left, {&code_, pass}));
      return Regs{both[1], both[0]};
    });
  }

  Reg address(Reg entries, Whole position, Field field) {
    return code_.offset(code_.offset(entries, (position + position).reg, sizeof(int64_t)),
                        code_.integer(static_cast<int64_t>(field)), sizeof(int64_t));
  }

  Reg read(Reg entries, Whole position, Field field) {
    return code_.effect(
        {.code = Code::load, .type = {Element::int64}, .operands = {address(entries, position, field)}});
  }

  void write(Reg entries, Whole position, Reg key, Reg origin) {
    code_.effect({.code = Code::store, .operands = {address(entries, position, Field::key), key}});
    code_.effect({.code = Code::store, .operands = {address(entries, position, Field::origin), origin}});
  }

  /// Each merge stops after as many elements as the result keeps.
  void merge_runs(Reg from, Reg to, Whole count, Whole width) {
    const Whole kept = whole(rank_.extent);
    const Whole both = width + width;
    const Whole pairs = (count + both + -1).with(Code::unsigned_divide, both);
    code_.loop(pairs.reg, Trips::any, {}, [&](Reg pair, const Regs&) {
      const Whole start = both.with(Op::mul, {&code_, pair});
      const Whole middle = least(start + width, count);
      const Whole end = least(start + both, count);
      const auto take_least = [&](Reg step, const Regs& next) {
        const Whole left{&code_, next[0]};
        const Whole right{&code_, next[1]};
        const Reg is_less =
            code_.apply(Op::less, {read(from, right, Field::key), read(from, left, Field::key)});
        const Reg right_wins = code_.apply(Op::bit_and, {right.with(Op::less, end).reg, is_less});
        const Reg takes_right = code_.apply(Op::bit_or, {middle.with(Op::less_equal, left).reg, right_wins});
        const Whole taken = select(takes_right, right, left);
        write(to, start + Whole{&code_, step}, read(from, taken, Field::key),
              read(from, taken, Field::origin));
        const Whole moved = one_if(takes_right);
        return Regs{(left + 1 - moved).reg, (right + moved).reg};
      };
      code_.loop(least(end - start, kept).reg, Trips::any, {start.reg, middle.reg}, take_least);
      return Regs();
    });
  }

  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  Var source_;
  Var rank_;
};

}  // namespace

void emit_gpu_sort(Emitter& emitter, const Stage& stage) { SortEmitter(emitter, stage).emit(); }

}  // namespace strop
