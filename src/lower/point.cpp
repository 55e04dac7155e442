#include "lower/point.h"

#include <utility>

#include "ir/bounds.h"
#include "kernel/access.h"
#include "lower/maths.h"
#include "runtime/faults.h"

namespace strop {
namespace {

/// The most elements that one load reaches over.
constexpr int64_t most_read_lanes = 16 * longest_picked_stride;

}  // namespace

Reg Point::both(Reg a, Reg b) {
  if (a == Reg::none) return b;
  return b == Reg::none ? a : code_.apply(Op::bit_and, {a, b});
}

/// Whether some lane takes part, or Reg::none if one always does.
Reg Point::any_lane(const Predicate& predicate) {
  return predicate.may_be_empty ? code_.apply(Code::any, {predicate.lanes}) : Reg::none;
}

/// The predicate, less the lanes where a condition is negative.
Predicate Point::narrowed(Predicate predicate, const std::vector<Sym>& conditions) {
  for (const Sym& condition : conditions) {
    const Sym margin = substitute(condition, axes_);
    if (range_of(margin).min >= 0) continue;
    const Reg holds = emitter_.holds(margin);
    if (code_.type_of(holds).lanes == 1) {
      predicate.all = both(predicate.all, holds);
    } else {
      predicate.lanes = both(predicate.lanes, holds);
      predicate.may_be_empty = true;
    }
  }
  return predicate;
}

Reg Point::value(const Scalar& x, const Predicate& predicate) {
  const std::tuple key(x->digest, predicate.all, predicate.lanes);
  if (const auto found = computed_.find(key); found != computed_.end() && code_.is_visible(found->second)) {
    return found->second;
  }
  return computed_[key] = compute(x, predicate);
}

Reg Point::compute(const Scalar& x, const Predicate& predicate) {
  switch (x->op) {
    case Op::literal: return code_.constant({element_of(x->dtype)}, x->value);
    case Op::index: return emitter_.index(substitute(x->indices[0], axes_));
    case Op::accumulator: return accumulator_;
    case Op::load: return load(x, predicate);
    case Op::when: return guarded(x, predicate);
    case Op::cast: {
      const Scalar& source = x->operands[0];
      const bool is_held = has_bounds(x->dtype) && fits(source, x->dtype);
      return emit_cast(code_, value(source, predicate), source->dtype, is_held ? DType::int32 : x->dtype);
    }
    default: break;
  }
  Regs operands;
  for (const Scalar& operand : x->operands) operands.push_back(value(operand, predicate));
  if (x->op == Op::call) return emit_call(code_, function_of(x), operands);
  if (x->op == Op::div && is_integer(x->dtype)) return divide(operands[0], operands[1], predicate);
  return emit_operation(code_, x->op, operands);
}

Reg Point::guarded(const Scalar& x, const Predicate& predicate) {
  const Reg inside = value(x->operands[0], narrowed(predicate, x->indices));
  const Reg holds = mask_of(narrowed({}, x->indices));
  // A load gives zero where it is not made.
  const bool zero_anyway = x->operands[0]->op == Op::load && is_zero(x->operands[1]);
  if (holds == Reg::none || zero_anyway) return inside;
  return code_.apply(Op::select, {holds, inside, value(x->operands[1], predicate)});
}

void Point::report(Fault fault, Reg happened, const Predicate& predicate) {
  const bool is_shared = code_.type_of(happened).lanes == 1 && !predicate.may_be_empty;
  const Reg anywhere =
      code_.apply(Code::any, {both(happened, is_shared ? predicate.all : mask_of(predicate))});
  if (code_.is_repeated(anywhere)) return;
  code_.branch(
      anywhere,
      [&] {
        const Reg number = code_.integer(static_cast<int64_t>(fault), Element::int32);
        code_.effect({.code = Code::store, .operands = {code_.argument(KernelArgument::fault), number}});
      },
      Trips::mostly_none);
}

/// The processor traps on a divisor of 0, and on the least integer over -1.
Reg Point::divide(Reg a, Reg b, const Predicate& predicate) {
  const auto number = [&](int64_t n) { return code_.integer(n, code_.type_of(b).element); };
  const Reg by_zero = code_.apply(Op::equal, {b, number(0)});
  const Reg by_minus_one = code_.apply(Op::equal, {b, number(-1)});
  report(Fault::division_by_zero, by_zero, predicate);
  const Reg safe = code_.apply(Op::select, {code_.apply(Op::bit_or, {by_zero, by_minus_one}), number(1), b});
  return code_.apply(Op::select, {by_minus_one, code_.apply(Op::neg, {a}), code_.apply(Op::div, {a, safe})});
}

/// Whether the lanes have different offsets.
bool Point::varies(const Sym& offset) { return code_.type_of(emitter_.index(offset)).lanes > 1; }

bool Point::is_contiguous(const Sym& offset) { return varies(offset) && !varies(offset - emitter_.lane); }

bool Point::is_aligned(const Sym& offset) const {
  return (offset - emitter_.lane) % emitter_.target.lanes == 0;
}

/// Builds an address from the outermost loop inwards, so that each loop adds only its own terms.
///
/// Where `guard` is clear it points into the region of zeros instead. That choice is made in the guard's own
/// loop if what inner loops add stays within the region: a convolution then tests its padding once for each
/// tap, and not for each channel. Loads at fixed distances with one guard share the choice.
Reg Point::pointers(int buffer, const Sym& offset, int bytes, Reg guard) {
  Reg pointer = emitter_.pointer_to(buffer);
  Sym rest = offset;
  if (guard != Reg::none) {
    Sym late = 0;
    for (const auto& [term, value] : emitter_.terms_by_depth(offset)) {
      const bool is_unrolled = term.factors.size() == 1 &&
                               code_.at(emitter_.index(to_sym({1, term.factors}))).code == Code::constant;
      if (is_unrolled || code_.depth_of(value) > code_.depth_of(guard)) late = late + to_sym(term);
    }
    constexpr int64_t middle = zero_region_bytes / 2;
    const auto stays_inside = [&](const Sym& part) {
      return range_of(part).min >= -middle / bytes && range_of(part).max < middle / bytes - most_read_lanes;
    };
    if (!stays_inside(late)) late = 0;
    if (stays_inside(late + offset.constant())) late = late + offset.constant();
    const Reg zeros = code_.offset(code_.argument(KernelArgument::zeros), code_.integer(middle), 1);
    pointer = code_.apply(Op::select, {guard, pointers(buffer, offset - late, bytes, Reg::none), zeros});
    rest = late;
  }
  int64_t constant = rest.constant();
  for (const auto& [term, value] : emitter_.terms_by_depth(rest)) {
    const Instruction& factor = code_.at(emitter_.index(to_sym({1, term.factors})));
    if (factor.code == Code::constant) {
      constant += term.coefficient * factor.value.integer;
    } else if (factor.code == Code::steps) {
      const Instruction steps{
          .code = Code::steps, .type = factor.type, .value = {.integer = term.coefficient}};
      pointer = code_.offset(code_.offset(pointer, code_.integer(std::exchange(constant, 0)), bytes),
                             code_.pure(steps), bytes);
    } else {
      pointer = code_.offset(pointer, value, bytes);
    }
  }
  return code_.offset(pointer, code_.integer(constant), bytes);
}

Reg Point::address(int buffer, const Sym& offset, DType dtype) {
  return pointers(buffer, substitute(substitute(offset, axes_), {{emitter_.lane, 0}}), size_of(dtype),
                  Reg::none);
}

/// Whether an index is out of range, which also fails the call.
Reg Point::is_outside(Reg given, const Sym& limit, const Predicate& predicate) {
  const Regs order{emitter_.index(limit), given};
  const Reg outside = emitter_.target.gpu
                          ? code_.apply(Op::bit_or, {code_.apply(Op::less, {given, code_.integer(0)}),
                                                     code_.apply(Op::less_equal, order)})
                          : code_.apply(Code::unsigned_less_equal, order);
  report(limit == assertion_limit ? static_cast<Fault>(3) : Fault::index_out_of_range, outside, predicate);
  return outside;
}

/// The predicate, less the lanes in which an index of the store is out of range. Those must not spoil a
/// caller's tensor before the call fails.
Predicate Point::where_in_range(const Store& store, Predicate predicate) {
  for (size_t i = 0; i < store.lookups.size(); ++i) {
    const Reg given = value(store.lookups[i], predicate);
    const Reg outside = is_outside(given, store.limits[i], predicate);
    const Reg inside = code_.apply(Op::equal, {outside, code_.constant({Element::bit}, {})});
    const bool is_shared = code_.type_of(inside).lanes == 1;
    Reg& mask = is_shared ? predicate.all : predicate.lanes;
    mask = both(mask, inside);
    predicate.may_be_empty = predicate.may_be_empty || !is_shared;
    // A GPU holds a position in 32 bits, so that must be another value than the one that is tested.
    const Reg position =
        emitter_.target.gpu ? code_.apply(Op::select, {outside, code_.integer(0), given}) : given;
    in_range_.emplace_back(store.lookups[i], store.limits[i], position);
  }
  return predicate;
}

/// In a load, 0 stands in for an index that is out of range.
void Point::bind_lookups(const std::vector<Scalar>& lookups, const Shape& limits,
                         const Predicate& predicate) {
  Regs positions;
  for (size_t i = 0; i < lookups.size(); ++i) {
    const auto checked = std::ranges::find_if(in_range_, [&](const auto& each) {
      return std::get<Scalar>(each) == lookups[i] && std::get<Sym>(each) == limits[i];
    });
    if (checked != in_range_.end()) {
      positions.push_back(std::get<Reg>(*checked));
      continue;
    }
    const Reg given = value(lookups[i], predicate);
    positions.push_back(
        code_.apply(Op::select, {is_outside(given, limits[i], predicate), code_.integer(0), given}));
  }
  for (int i = 0; i < length(positions); ++i) emitter_.bind(lookup_var(i, limits[i]), positions[i]);
}

/// The distance between the lanes' elements if they are to be picked, and otherwise 0.
int64_t Point::picked_stride(const Sym& offset, int bytes) {
  const Sym stride = stride_of(offset, emitter_.lane).value_or(0);
  const bool is_short =
      stride.is_constant() && stride.constant() > 1 && stride.constant() <= longest_picked_stride;
  const bool has_masks = emitter_.target.lanes >= 8 && bytes >= 4;  // masked loads came with AVX
  return is_short && has_masks && !varies(offset - emitter_.lane * stride) ? stride.constant() : 0;
}

/// Loads of one group's elements, such as the two parts of a complex number, share their run. Any other has a
/// mask, which keeps it from what lies after the last lane's element.
Reg Point::load_strided(const Scalar& access, const Sym& offset, int64_t stride, const Predicate& predicate) {
  const Type type{stored_as(access->dtype), emitter_.target.lanes};
  const int all = type.lanes * static_cast<int>(stride);
  const Sym first = offset - emitter_.lane * stride;
  const Sym place = first % stride;
  const bool is_shared = predicate.lanes == Reg::none && place.is_constant() &&
                         emitter_.has_whole_groups(access->tensor, stride);
  const int64_t skipped = is_shared ? place.constant() : 0;
  Instruction run{
      .code = Code::load,
      .type = {type.element, all},
      .operands = {pointers(access->tensor, first - skipped, size_of(access->dtype), predicate.all)}};
  if (!is_shared) {
    const Reg wanted = predicate.lanes != Reg::none
                           ? predicate.lanes
                           : code_.constant({Element::bit, type.lanes}, {.integer = 1});
    run.operands.push_back(
        code_.pure({.code = Code::spread, .type = {Element::bit, all}, .operands = {wanted}}));
  }
  return code_.pure({.code = Code::pick,
                     .type = type,
                     .operands = {code_.shared_load(run)},
                     .value = {.integer = skipped}});
}

void Point::prefetch(const Scalar& access) {
  for (int i = 0; i < length(access->operands); ++i)
    emitter_.bind(lookup_var(i, access->limits[i]),
                  code_.apply(Code::first_lane, {value(access->operands[i])}));
  code_.effect({.code = Code::prefetch,
                .operands = {address(access->tensor, access->indices[0], access->dtype)},
                .value = {.integer = 1}});
}

Reg Point::load(const Scalar& access, const Predicate& predicate) {
  bind_lookups(access->operands, access->limits, predicate);
  const Sym offset = substitute(access->indices[0], axes_);
  const int bytes = size_of(access->dtype);
  const int lanes = emitter_.target.lanes;
  Instruction instruction{.code = Code::load, .type = {stored_as(access->dtype), lanes}};
  if (emitter_.is_fixed_value(access->tensor) && bytes <= 4 && offset == 0 &&
      mask_of(predicate) == Reg::none) {
    instruction = {.code = Code::load,
                   .type = {stored_as(access->dtype)},
                   .operands = {emitter_.pointer_to(access->tensor)}};
    return from_stored(code_, code_.pure(std::move(instruction)), access->dtype);
  }
  Reg mask = Reg::none;
  if (emitter_.target.gpu) {  // where a load under a condition costs no more
    const bool is_run = is_contiguous(offset);
    instruction.type.lanes = varies(offset) ? lanes : 1;
    instruction.value.integer = is_run && is_aligned(offset) ? aligned_access : 0;
    instruction.operands = {
        pointers(access->tensor, is_run ? offset - emitter_.lane : offset, bytes, Reg::none)};
    const Reg some = any_lane(predicate);
    const Reg condition = both(predicate.all, varies(offset) ? predicate.lanes : some);
    if (condition != Reg::none) instruction.operands.push_back(condition);
  } else if (!varies(offset)) {
    // With no lane taking part, even an address that all lanes share may be out of range.
    const Reg some = any_lane(predicate);
    instruction.type.lanes = 1;
    instruction.operands = {pointers(access->tensor, offset, bytes, both(predicate.all, some))};
  } else if (!varies(offset - emitter_.lane)) {
    instruction.operands = {pointers(access->tensor, offset - emitter_.lane, bytes, predicate.all)};
    mask = predicate.lanes;
  } else if (!varies(offset + emitter_.lane)) {
    const Sym last = offset + emitter_.lane - (lanes - 1);
    instruction.operands = {pointers(access->tensor, last, bytes, predicate.all)};
    if (predicate.lanes != Reg::none)
      instruction.operands.push_back(code_.swap_lanes(code_.splat(predicate.lanes, lanes), lanes - 1));
    return code_.swap_lanes(from_stored(code_, code_.shared_load(std::move(instruction)), access->dtype),
                            lanes - 1);
  } else if (const int64_t stride = picked_stride(offset, bytes); stride != 0) {
    return from_stored(code_, load_strided(access, offset, stride, predicate), access->dtype);
  } else {
    instruction.operands = {pointers(access->tensor, offset, bytes, Reg::none)};
    mask = mask_of(predicate);
  }
  if (mask != Reg::none) instruction.operands.push_back(code_.splat(mask, lanes));
  const Reg loaded = from_stored(code_, code_.shared_load(std::move(instruction)), access->dtype);
  if (varies(offset) || !predicate.may_be_empty) return loaded;
  return code_.apply(Op::select, {predicate.lanes, loaded, code_.constant({element_of(access->dtype)}, {})});
}

void Point::store(const Store& store, Reg computed) {
  const Predicate predicate = where_in_range(store, narrowed(predicate_, store.conditions));
  const auto write = [&] {
    const DType dtype = store.value->dtype;
    const Sym offset = substitute(store.indices[0], axes_);
    const Predicate lanes{.lanes = predicate.lanes, .may_be_empty = predicate.may_be_empty};
    const Reg stored = to_stored(code_, computed != Reg::none ? computed : value(store.value, lanes), dtype);
    bind_lookups(store.lookups, store.limits, lanes);
    const bool contiguous = is_contiguous(offset);
    Regs operands{
        pointers(store.buffer, contiguous ? offset - emitter_.lane : offset, size_of(dtype), Reg::none)};
    if (varies(offset)) {
      operands.push_back(code_.splat(stored, emitter_.target.lanes));
      if (predicate.lanes != Reg::none) operands.push_back(predicate.lanes);
    } else {
      operands.push_back(code_.apply(Code::first_lane, {stored}));  // no other lane is in range
    }
    const bool streams = store.is_non_temporal && contiguous && predicate.lanes == Reg::none;
    const bool is_whole = emitter_.target.gpu && contiguous && is_aligned(offset);
    code_.effect({.code = streams ? Code::stream : Code::store,
                  .operands = operands,
                  .value = {.integer = is_whole ? aligned_access : 0}});
  };
  if (predicate.all == Reg::none) {
    write();
  } else {
    code_.branch(predicate.all, write);
  }
  in_range_.clear();
}

void Point::finish(const Stage& stage) {
  for (const Scalar& part : stage.first) value(part);
  for (const Store& each : stage.stores) store(each);
}

}  // namespace strop
