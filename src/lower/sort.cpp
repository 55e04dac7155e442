#include "lower/maths.h"
#include "lower/point.h"
#include "lower/real.h"

// A merge sort of one row at a time, from the bottom up and without branches. Each merge stops after as many
// elements as the result keeps, so the first k of n take about n log k steps.

namespace strop {
namespace {

constexpr int entry_bytes = 2 * sizeof(int64_t);  // a key, and the position that it came from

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
    emitter_.loops(stage_.axes, {}, [&](const Substitution& row) {
      const auto at = [&](const Var& axis, const Sym& index) {
        Substitution point = row;
        point.emplace_back(axis, index);
        return point;
      };
      emitter_.loop(source_.extent, [&](const Sym& i) {
        write(halves[0], whole(i), Point(emitter_, at(source_, i)).value(stage_.term), emitter_.index(i));
      });
      const Reg sorted = code_.loop(passes(), false, halves, [&](Reg pass, const Regs& buffers) {
        merge_runs(buffers[0], buffers[1], whole(1).with(Code::shift_left, {&code_, pass}));
        return Regs{buffers[1], buffers[0]};
      })[0];
      emitter_.loop(rank_.extent, [&](const Sym& n) {
        Point(emitter_, at(rank_, n), {}, read(sorted, whole(n), 1)).finish(stage_);
      });
    });
  }

 private:
  Whole whole(const Sym& e) { return {&code_, emitter_.index(e)}; }
  Whole least(Whole a, Whole b) { return {&code_, emit_operation(code_, Op::min, {a.reg, b.reg})}; }

  /// The bit length of n - 1, which is the exponent of 2n - 1.
  Reg passes() {
    const Real odd = Real{&code_, emitter_.index(max(2 * source_.extent - 1, 1))}.as(Element::float64);
    return ((bits_of(odd) >> 52) + -1023).reg;
  }

  Reg field(Reg entries, Whole position, int number) {
    return code_.offset(code_.offset(entries, (position + position).reg, sizeof(int64_t)),
                        code_.integer(number), sizeof(int64_t));
  }

  Reg read(Reg entries, Whole position, int number) {
    return code_.effect(
        {.code = Code::load, .type = {Element::int64}, .operands = {field(entries, position, number)}});
  }

  void write(Reg entries, Whole position, Reg key, Reg origin) {
    code_.effect({.code = Code::store, .operands = {field(entries, position, 0), key}});
    code_.effect({.code = Code::store, .operands = {field(entries, position, 1), origin}});
  }

  void merge_runs(Reg from, Reg to, Whole width) {
    const Whole count = whole(source_.extent);
    const Whole kept = whole(rank_.extent);
    const Whole both = width + width;
    const Whole pairs = (count + both + -1).with(Code::unsigned_divide, both);
    code_.loop(pairs.reg, false, {}, [&](Reg pair, const Regs&) {
      const Whole start = both.with(Op::mul, {&code_, pair});
      const Whole middle = least(start + width, count);
      const Whole end = least(start + both, count);
      code_.loop(least(end - start, kept).reg, false, {start.reg, middle.reg},
                 [&](Reg step, const Regs& next) {
                   const Whole left{&code_, next[0]};
                   const Whole right{&code_, next[1]};
                   const Reg is_less = code_.apply(Op::less, {read(from, right, 0), read(from, left, 0)});
                   const Reg right_wins = code_.apply(Op::bit_and, {right.with(Op::less, end).reg, is_less});
                   const Reg takes_right =
                       code_.apply(Op::bit_or, {middle.with(Op::less_equal, left).reg, right_wins});
                   const Whole taken = select(takes_right, right, left);
                   write(to, start + Whole{&code_, step}, read(from, taken, 0), read(from, taken, 1));
                   const Whole moved{&code_, code_.convert(Code::convert, takes_right, Element::int64)};
                   return Regs{(left + 1 - moved).reg, (right + moved).reg};
                 });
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

void emit_sort(Emitter& emitter, const Stage& stage) { SortEmitter(emitter, stage).emit(); }

}  // namespace strop
