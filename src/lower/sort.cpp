#include "lower/maths.h"
#include "lower/real.h"
#include "lower/sweep.h"

// A bitonic sort of one row at a time, on vectors. All its comparisons put the lesser entry first, so those
// that reach beyond the row's end are left out, and any length takes no more than its own memory.
//
// To find the first k of n, the row is taken in stretches that grow fourfold. Only elements that beat the
// k-th so far join the next sort, and unless the row is ordered backwards, those are about 3k each time.

namespace strop {
namespace {

constexpr int entry_bytes = sizeof(int64_t);
constexpr int growth_bits = 2;
constexpr int origin_bits = 32;

/// A key and the position that it came from, for each lane. A key of 32 bits shares one int64 with that.
using Entry = Regs;

class SortEmitter {
 public:
  SortEmitter(Emitter& emitter, const Stage& stage)
      : emitter_(emitter),
        code_(emitter.code),
        stage_(stage),
        source_(stage.reduced[0]),
        rank_(stage.reduced[1]),
        lanes_(emitter.target.lanes),
        is_packed_(stage.term->dtype == DType::int32 && range_of(source_.extent).max <= UINT32_MAX) {
    for (int i = 0; i < (is_packed_ ? 1 : 2); ++i)  // the last vector may overhang, and is padded
      arrays_.push_back(emitter.reserve_scratch((source_.extent + 2L * lanes_) * entry_bytes));
  }

  void emit() {
    const Sym vectors = ceil_div(source_.extent, lanes_);
    const Sym first = min(ceil_div(2 * max(rank_.extent, 1), lanes_), vectors);  // in the first stretch
    const Whole later =
        first == vectors ? whole(0) : (doublings(whole(ceil_div(vectors, max(first, 1)))) + 1) >> 1;
    emitter_.loops(stage_.axes, {}, [&](const Substitution& row) {
      repeat(whole(first), [&](Whole i) { write(i * lanes_, entry_at(row, i)); });
      if (first == 1 && vectors == 1) {
        write(whole(0), sorted_lanes(read(whole(0), lanes_)));
      } else {
        repeat(later + 1, [&](Whole stretch) {
          const Whole reach = whole(first).with(Code::shift_left, stretch * growth_bits);
          const Whole end = least(reach, whole(vectors));
          const Whole start = select(stretch < 1, end, reach >> growth_bits);
          const Whole kept = select(stretch < 1, end * lanes_, whole(rank_.extent));
          sort(first == vectors ? kept : collect(row, start, end, kept));
        });
      }
      store_ranks(row);
    });
  }

 private:
  Whole whole(const Sym& e) { return {&code_, emitter_.index(e)}; }
  Whole least(Whole a, Whole b) { return {&code_, emit_operation(code_, Op::min, {a.reg, b.reg})}; }

  void repeat(Whole count, const std::function<void(Whole)>& body) {
    code_.loop(count.reg, Trips::any, {}, [&](Reg counter, const Regs&) {
      body({&code_, counter});
      return Regs();
    });
  }

  /// How often 1 must be doubled to reach n: the exponent of 2n - 1.
  Whole doublings(Whole n) {
    return (bits_of(Real{&code_, (n + n + -1).reg}.as(Element::float64).with(Op::abs)) >> 52) + -1023;
  }

  Entry read(Whole position, int lanes) {
    Entry entry;
    for (const Reg array : arrays_) {
      const Reg address = code_.offset(array, position.reg, entry_bytes);
      entry.push_back(
          code_.effect({.code = Code::load, .type = {Element::int64, lanes}, .operands = {address}}));
    }
    return entry;
  }

  void write(Whole position, const Entry& entry) {
    for (size_t i = 0; i < entry.size(); ++i)
      code_.effect(
          {.code = Code::store, .operands = {code_.offset(arrays_[i], position.reg, entry_bytes), entry[i]}});
  }

  /// It is greater than any other.
  Entry padding() {
    return Entry(arrays_.size(), code_.constant({Element::int64, lanes_}, {.integer = INT64_MAX}));
  }

  Entry chosen(Reg condition, Entry a, const Entry& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = code_.apply(Op::select, {condition, a[i], b[i]});
    return a;
  }

  Entry swapped(Entry entry, int mask) {
    for (Reg& field : entry) field = code_.swap_lanes(field, mask);
    return entry;
  }

  Reg precedes(const Entry& a, const Entry& b) {
    const Reg by_key = code_.apply(Op::less, {a[0], b[0]});
    if (is_packed_) return by_key;
    const Reg by_origin =
        code_.apply(Op::bit_and, {code_.apply(Op::equal, {a[0], b[0]}), code_.apply(Op::less, {a[1], b[1]})});
    return code_.apply(Op::bit_or, {by_key, by_origin});
  }

  /// Vector `number` of the row.
  Entry entry_at(Substitution row, Whole number) {
    const Sym position =
        emitter_.variable_for(number.reg, ceil_div(source_.extent, lanes_)) * lanes_ + emitter_.lane;
    const Reg exists =
        source_.extent % lanes_ == 0 ? Reg::none : emitter_.holds(source_.extent - 1 - position);
    row.emplace_back(source_, position);
    const Reg term = Point(emitter_, row, {.lanes = exists}).value(cast(stage_.term, DType::int64));
    const Whole key{&code_, code_.splat(term, lanes_)};
    const Whole origin = whole(position);
    const Entry entry = is_packed_ ? Entry{(key << origin_bits | origin).reg} : Entry{key.reg, origin.reg};
    return exists == Reg::none ? entry : chosen(exists, entry, padding());
  }

  /// Appends the candidates of these vectors to the `kept` entries, and returns how many there are then.
  Whole collect(const Substitution& row, Whole start, Whole end, Whole kept) {
    const Entry threshold = read(whole(max(rank_.extent - 1, 0)), 1);
    const auto append = [&](Reg step, const Regs& before) {
      const Entry entries = entry_at(row, start + Whole{&code_, step});
      const Reg any = code_.apply(Code::any, {precedes(entries, threshold)});
      return code_.loop(code_.convert(Code::convert, any, Element::int64), Trips::any, before,
                        [&](Reg /*once*/, const Regs& carried) {
                          const Whole place{&code_, carried[0]};
                          write(place, entries);
                          return Regs{compact(place, threshold).reg};
                        });
    };
    return {&code_, code_.loop((end - start).reg, Trips::any, {kept.reg}, append)[0]};
  }

  /// Keeps the entries of the vector at `place` that precede the threshold, and returns where they end.
  Whole compact(Whole place, const Entry& threshold) {
    Whole end = place;
    for (int lane = 0; lane < lanes_; ++lane) {
      const Entry entry = read(place + lane, 1);
      write(end, entry);
      end = end + Whole{&code_, code_.convert(Code::convert, precedes(entry, threshold), Element::int64)};
    }
    return end;
  }

  /// Compares each lane with the one whose number differs by `mask`.
  Entry exchanged(const Entry& entry, int mask) {
    const Entry other = swapped(entry, mask);
    const Reg is_lower = (whole(emitter_.lane) & std::bit_floor<unsigned>(mask)) < 1;
    return chosen(code_.apply(Op::bit_xor, {precedes(entry, other), is_lower}), other, entry);
  }

  /// Sorts each run of `width` lanes, which is bitonic.
  Entry merged_lanes(Entry entry, int width) {
    for (int distance = width / 2; distance > 0; distance /= 2) entry = exchanged(entry, distance);
    return entry;
  }

  Entry sorted_lanes(Entry entry) {
    for (int width = 1; width < lanes_; width *= 2)
      entry = merged_lanes(exchanged(entry, 2 * width - 1), width);
    return entry;
  }

  /// Compares each vector with the one that is 2^`bit` further, or with its mirror image in their block.
  void compare_vectors(Whole vectors, Whole bit, bool mirrors) {
    const Whole distance = whole(1).with(Code::shift_left, bit);
    const Whole pairs =
        ((vectors + distance + -1).with(Code::shift_right, bit + 1)).with(Code::shift_left, bit);
    repeat(pairs, [&](Whole pair) {
      const Whole low = pair + pair.with(Op::bit_and, whole(0) - distance);
      const Whole high = low ^ (mirrors ? distance + distance + -1 : distance);
      code_.branch(high.with(Op::less, vectors).reg, [&] {
        const auto facing = [&](const Entry& entry) { return mirrors ? swapped(entry, lanes_ - 1) : entry; };
        const Entry a = read(low * lanes_, lanes_);
        const Entry b = facing(read(high * lanes_, lanes_));
        const Reg is_in_order = precedes(a, b);
        write(low * lanes_, chosen(is_in_order, a, b));
        write(high * lanes_, facing(chosen(is_in_order, b, a)));
      });
    });
  }

  void sort(Whole count) {
    write(count, padding());
    const Whole vectors = (count + (lanes_ - 1)) >> std::countr_zero<unsigned>(lanes_);
    repeat(vectors, [&](Whole i) { write(i * lanes_, sorted_lanes(read(i * lanes_, lanes_))); });
    repeat(doublings(vectors), [&](Whole pass) {
      compare_vectors(vectors, pass, true);
      repeat(pass, [&](Whole step) { compare_vectors(vectors, pass - step + -1, false); });
      repeat(vectors, [&](Whole i) { write(i * lanes_, merged_lanes(read(i * lanes_, lanes_), lanes_)); });
    });
  }

  void store_ranks(const Substitution& row) {
    sweep(emitter_, {{row}}, rank_, 0, rank_.extent, 1, {},
          [&](const VectorPoints& vector_points, const Regs&) {
            const Sym first = substitute(substitute(rank_, vector_points[0].axes), {{emitter_.lane, 0}});
            const Whole last_field{&code_, read(whole(first), lanes_).back()};
            store_tile(emitter_, stage_, vector_points,
                       {(is_packed_ ? last_field & UINT32_MAX : last_field).reg});
            return Regs();
          });
  }

  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  Var source_;
  Var rank_;
  int lanes_;
  bool is_packed_;
  Regs arrays_;  // one for each field of an entry
};

}  // namespace

void emit_sort(Emitter& emitter, const Stage& stage) { SortEmitter(emitter, stage).emit(); }

}  // namespace strop
