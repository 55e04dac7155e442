#include "lower/emitter.h"

#include "base/error.h"
#include "ir/bounds.h"
#include "lower/maths.h"
#include "runtime/memory.h"

namespace strop {

Emitter::Emitter(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target)
    : code(target), target(target), lane{VarKind::lane, 0, target.lanes}, buffers_(buffers) {
  bind(lane,
       code.pure({.code = Code::steps, .type = {Element::int64, target.lanes}, .value = {.integer = 1}}));
  for (const int buffer : arguments_of(kernel, buffers)) {
    pointers_.emplace(buffer, entry(KernelArgument::buffers, length(pointers_), Element::pointer));
    if (buffers[buffer].elements == 1) fixed_values_.insert(buffer);
    const int64_t bytes = hint_of(buffers[buffer].elements) * size_of(buffers[buffer].dtype);
    if (bytes > target.threads * target.l2_bytes) distant_.insert(buffer);
  }
  for (const Stage& stage : kernel.stages) {
    for (const Store& store : stage.stores) {
      const Buffer& written = buffers[store.buffer];
      fixed_values_.erase(store.buffer);
      if (written.storage == Storage::scratch && !target.gpu && !pointers_.contains(store.buffer))
        place(store.buffer, reserve_scratch(written.elements * size_of(written.dtype)));
    }
  }
}

/// The tables never change during a call, so reading them counts as pure.
Reg Emitter::entry(KernelArgument table, int number, Element element) {
  if (target.gpu)
    return code.pure({.code = Code::parameter, .type = {element}, .value = {.integer = number}});
  const Reg address = code.offset(code.argument(table), code.integer(number), sizeof(int64_t));
  return code.pure({.code = Code::load, .type = {element}, .operands = {address}});
}

Reg Emitter::reserve_scratch(const Sym& bytes) {
  const Sym each = ceil_div(bytes, cache_line_bytes) * cache_line_bytes;
  const Reg pointer = code.offset(code.argument(KernelArgument::scratch),
                                  index(scratch_bytes_ + each * scratch_share.thread), 1);
  scratch_bytes_ = scratch_bytes_ + each * scratch_share.threads;
  return pointer;
}

void Emitter::bind_work_item(const Kernel& kernel, const Var& position) {
  const Shape grid = extents_of(kernel.parallel);
  const std::vector<Sym> coordinates = unflatten(position, grid);
  for (size_t i = 0; i < grid.size(); ++i) bind(kernel.parallel[i], index(coordinates[i]));
}

Var Emitter::variable_for(Reg value, const Sym& extent) {
  const Var result{VarKind::counter, counters_++, extent};
  bind(result, value);
  return result;
}

Reg Emitter::variable(const Var& variable) {
  if (variable.kind == VarKind::size) return entry(KernelArgument::sizes, variable.id, Element::int64);
  const auto found = values_.find({variable.kind, variable.id});
  if (found == values_.end()) fail("{} is used outside its loop", to_string(variable));
  return found->second;
}

Reg Emitter::quotient(const Sym& dividend, const Sym& divisor) {
  const Reg a = index(dividend);
  Reg b = index(divisor);
  // It may be hoisted out of a loop that never runs, so it must not trap even there.
  if (!divisor.is_constant()) b = emit_operation(code, Op::max, {b, code.integer(1)});
  if (target.gpu && never_negative(dividend) &&
      std::max(range_of(dividend).max, range_of(divisor).max) <= INT32_MAX) {
    // A GPU divides int32 several times faster.
    const auto narrow = [&](Reg x) { return code.convert(Code::convert, x, Element::int32); };
    return code.convert(Code::convert, code.apply(Code::unsigned_divide, {narrow(a), narrow(b)}),
                        Element::int64);
  }
  if (never_negative(dividend)) return code.apply(Code::unsigned_divide, {a, b});
  // Below zero, floor(a / b) is ~(~a / b).
  const Reg sign = code.apply(Code::shift_right, {a, code.integer(63)});
  return code.apply(Op::bit_xor,
                    {code.apply(Code::unsigned_divide, {code.apply(Op::bit_xor, {a, sign}), b}), sign});
}

void Emitter::note_range(Reg value, const Sym& e) {
  if (lies_within(range_of(e), {INT32_MIN, INT32_MAX})) code.mark_as_short(value);
}

Reg Emitter::atom(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::variable: return variable(atom.variable);
    case Atom::Kind::divide: return quotient(atom.left, atom.right);
    case Atom::Kind::modulo:
      return code.apply(Op::sub, {index(atom.left),
                                  code.apply(Op::mul, {quotient(atom.left, atom.right), index(atom.right)})});
    default:
      return emit_operation(code, atom.kind == Atom::Kind::minimum ? Op::min : Op::max,
                            {index(atom.left), index(atom.right)});
  }
}

std::vector<std::pair<Term, Reg>> Emitter::terms_by_depth(const Sym& e) {
  const auto lateness = [&](Reg reg) { return std::pair(code.type_of(reg).lanes, code.depth_of(reg)); };
  std::vector<std::pair<Term, Reg>> terms;
  for (const Term& term : e.terms()) {
    Regs factors;
    if (term.coefficient != 1) factors.push_back(code.integer(term.coefficient));
    for (const AtomRef& factor : term.factors) {
      factors.push_back(atom(*factor));
      if (target.gpu) note_range(factors.back(), to_sym({1, {factor}}));
    }
    std::ranges::stable_sort(factors, {}, lateness);
    Reg value = factors[0];
    for (size_t i = 1; i < factors.size(); ++i) value = code.apply(Op::mul, {factors[i], value});
    if (target.gpu) note_range(value, to_sym(term));
    terms.emplace_back(term, value);
  }
  std::ranges::stable_sort(terms, {}, [&](const auto& term) { return lateness(term.second); });
  return terms;
}

Reg Emitter::index(const Sym& e) {
  Reg sum = Reg::none;
  for (const auto& [term, value] : terms_by_depth(e))
    sum = sum == Reg::none ? value : code.apply(Op::add, {sum, value});
  if (sum == Reg::none) return code.integer(e.constant());
  if (e.constant() != 0) sum = code.apply(Op::add, {sum, code.integer(e.constant())});
  if (target.gpu) note_range(sum, e);
  return sum;
}

Reg Emitter::holds(const Sym& margin) {
  const std::optional<Sym> stride = stride_of(margin, lane);
  if (stride != 1 && stride != -1) {
    return code.apply(Op::less_equal, {code.integer(-margin.constant()), index(margin - margin.constant())});
  }
  // A bound on the lane: clamp it once, and compare in lanes as narrow as the data's.
  const Sym bound = (margin - *stride * lane) * -*stride;
  const Reg clamped = code.convert(Code::convert, index(max(min(bound, target.lanes), -1)), Element::int32);
  const Reg lanes =
      code.pure({.code = Code::steps, .type = {Element::int32, target.lanes}, .value = {.integer = 1}});
  return code.apply(Op::less_equal, stride == 1 ? Regs{clamped, lanes} : Regs{lanes, clamped});
}

Regs Emitter::loop(const Sym& extent, const Regs& initial, const CarryingBody& body) {
  if (range_of(extent).max <= 0) return initial;
  if (extent == 1) return body(0, initial);
  const Trips trips = never_negative(extent - 1) ? Trips::at_least_one : Trips::any;
  return code.loop(index(extent), trips, initial, [&](Reg counter, const Regs& carried) {
    return body(variable_for(counter, extent), carried);
  });
}

void Emitter::loop(const Sym& extent, const std::function<void(const Sym&)>& body) {
  loop(extent, {}, [&](const Sym& counter, const Regs&) {
    body(counter);
    return Regs();
  });
}

void Emitter::loops(const std::vector<Var>& axes, const Substitution& outer,
                    const std::function<void(const Substitution&)>& body) {
  if (axes.empty()) {
    body(outer);
    return;
  }
  loop(axes[0].extent, [&](const Sym& counter) {
    Substitution inner = outer;
    inner.emplace_back(axes[0], counter);
    loops({axes.begin() + 1, axes.end()}, inner, body);
  });
}

void Emitter::in_their_loops(std::span<const Stage> stages, const std::function<void(const Stage&)>& emit,
                             size_t depth) {
  for (auto first = stages.begin(); first != stages.end();) {
    if (first->loops.size() == depth) {
      emit(*first++);
      continue;
    }
    const Var& axis = first->loops[depth];
    const auto end = std::find_if(first, stages.end(), [&](const Stage& stage) {
      return stage.loops.size() == depth || stage.loops[depth] != axis;
    });
    loop(axis.extent, [&](const Sym& step) {
      bind(axis, index(step));
      in_their_loops({first, end}, emit, depth + 1);
    });
    first = end;
  }
}

void Emitter::where(const Sym& margin, const std::function<void()>& body) {
  if (never_negative(margin)) {
    body();
  } else if (range_of(margin).max >= 0) {
    code.branch(holds(margin), body);
  }
}

}  // namespace strop
