#include "lower/loop_builder.h"

#include <bit>

namespace strop {

bool LoopBuilder::is_open(const Place& place) const {
  return place.depth < length(open_) && open_[place.depth].id == place.scope;
}

bool LoopBuilder::is_visible(Reg reg) const { return is_open(places_[static_cast<size_t>(reg)]); }

bool LoopBuilder::is_repeated(Reg key) {
  if (const auto found = keys_.find(key); found != keys_.end() && is_open(found->second)) return true;
  keys_[key] = {length(open_) - 1, open_.back().id};
  return false;
}

Reg LoopBuilder::define(Instruction instruction, int depth) {
  function_.instructions.push_back(std::move(instruction));
  places_.push_back({depth, open_[depth].id});
  return static_cast<Reg>(places_.size() - 1);
}

Reg LoopBuilder::pure(Instruction instruction) {
  const Key key{instruction.code,
                instruction.type,
                instruction.op,
                std::bit_cast<int64_t>(instruction.value.real),
                instruction.value.integer,
                instruction.operands};
  const auto [entry, is_new] = made_.try_emplace(key);
  if (!is_new) return entry->second;
  int depth = 0;
  for (const Reg operand : instruction.operands) depth = std::max(depth, depth_of(operand));
  return entry->second = open_[depth].body.emplace_back(define(std::move(instruction), depth));
}

Reg LoopBuilder::effect(Instruction instruction) {
  return open_.back().body.emplace_back(define(std::move(instruction), length(open_) - 1));
}

Reg LoopBuilder::shared_load(Instruction instruction) {
  Reg& known = loaded_.try_emplace({instruction.type, instruction.operands}, Reg::none).first->second;
  if (known == Reg::none || !is_visible(known)) known = effect(std::move(instruction));
  return known;
}

Reg LoopBuilder::argument(KernelArgument which) {
  const bool is_number = which == KernelArgument::work_item || which == KernelArgument::thread;
  const Element pointer = which == KernelArgument::shared ? Element::shared_pointer : Element::pointer;
  return pure({.code = Code::argument,
               .type = {is_number ? Element::int64 : pointer},
               .value = {.integer = static_cast<int64_t>(which)}});
}

Regs LoopBuilder::with_equal_lanes(Regs operands) {
  int lanes = 1;
  for (const Reg operand : operands) lanes = std::max(lanes, type_of(operand).lanes);
  for (Reg& operand : operands) operand = splat(operand, lanes);
  return operands;
}

Reg LoopBuilder::apply(Op op, Regs operands) {
  operands = with_equal_lanes(std::move(operands));
  Type type = type_of(operands.back());
  if (op == Op::less || op == Op::less_equal || op == Op::equal) type.element = Element::bit;
  return pure({.code = Code::operation, .type = type, .operands = std::move(operands), .op = op});
}

Reg LoopBuilder::apply(Code code, Regs operands) {
  operands = with_equal_lanes(std::move(operands));
  Type type = type_of(operands[0]);
  if (code == Code::unsigned_less_equal) type.element = Element::bit;
  if (code == Code::any || code == Code::first_lane) type.lanes = 1;
  return type == type_of(operands[0]) && operands.size() == 1
             ? operands[0]
             : pure({.code = code, .type = type, .operands = std::move(operands)});
}

Reg LoopBuilder::convert(Code code, Reg x, Element element) {
  if (type_of(x).element == element) return x;
  // A shift is one instruction only if its count is plainly a constant.
  if (const Instruction& made = at(x); made.code == Code::constant && code == Code::convert &&
                                       made.type.element == Element::int64 && element == Element::int32) {
    return constant({element, made.type.lanes}, {.integer = static_cast<int32_t>(made.value.integer)});
  }
  return pure({.code = code, .type = {element, type_of(x).lanes}, .operands = {x}});
}

Reg LoopBuilder::splat(Reg x, int lanes) {
  if (type_of(x).lanes == lanes) return x;
  const Type type{type_of(x).element, lanes};
  if (at(x).code == Code::constant) return constant(type, at(x).value);
  return pure({.code = Code::splat, .type = type, .operands = {x}});
}

Reg LoopBuilder::lanes_from(Reg x, int first, int count) {
  if (type_of(x).lanes == 1) return splat(x, count);
  return pure({.code = Code::lanes_from,
               .type = {type_of(x).element, count},
               .operands = {x},
               .value = {.integer = first}});
}

Reg LoopBuilder::swap_lanes(Reg x, int mask) {
  return pure({.code = Code::swap_lanes, .type = type_of(x), .operands = {x}, .value = {.integer = mask}});
}

Reg LoopBuilder::offset(Reg pointer, Reg index, int bytes) {
  if (at(index).code == Code::constant && at(index).value.integer == 0) return pointer;
  const int lanes = std::max(type_of(pointer).lanes, type_of(index).lanes);
  return pure({.code = Code::offset,
               .type = {type_of(pointer).element, lanes},
               .operands = {pointer, index},
               .value = {.integer = bytes}});
}

void LoopBuilder::open() { open_.push_back({scopes_++, {}}); }

/// The owner joins its parent's body only now, after everything that was hoisted out of it.
void LoopBuilder::close(Reg owner) {
  function_[owner].body = std::move(open_.back().body);
  open_.pop_back();
  open_.back().body.push_back(owner);
}

Regs LoopBuilder::loop(Reg count, Trips trips, const Regs& initial, const LoopBody& body) {
  open();
  const int depth = length(open_) - 1;
  const Reg counter = define({.code = Code::loop,
                              .type = {Element::int64},
                              .operands = {count},
                              .value = {.integer = static_cast<int64_t>(trips)}},
                             depth);
  Regs inside;
  Regs after;
  for (const Reg value : initial) {
    inside.push_back(define({.code = Code::carried, .type = type_of(value)}, depth));
    after.push_back(define({.code = Code::carried, .type = type_of(value)}, depth - 1));
  }
  const Regs next = body(counter, inside);
  for (size_t i = 0; i < initial.size(); ++i) {
    function_[counter].carried.push_back({initial[i], inside[i], next.at(i), after[i]});
  }
  close(counter);
  return after;
}

void LoopBuilder::branch(Reg condition, const std::function<void()>& body, Trips trips) {
  open();
  const Reg owner = define(
      {.code = Code::branch, .operands = {condition}, .value = {.integer = static_cast<int64_t>(trips)}},
      length(open_) - 1);
  body();
  close(owner);
}

/// The values that an instruction uses, and those that any within it use.
void LoopBuilder::visit_needs(Reg reg, const std::function<void(Reg)>& visit) const {
  for (const Reg operand : at(reg).operands) visit(operand);
  for (const Carried& value : at(reg).carried) {
    visit(value.initial);
    visit(value.next);
  }
  for (const Reg inner : at(reg).body) visit_needs(inner, visit);
}

void LoopBuilder::interleave(int count, const std::function<void(int)>& part) {
  std::vector<Regs> parts;
  std::map<Reg, std::pair<int, size_t>> makers;  // a part, and how much of it a value needs
  for (int n = 0; n < count; ++n) {
    const ptrdiff_t first = std::ssize(open_.back().body);
    part(n);
    Regs& body = open_.back().body;
    const Regs& own = parts.emplace_back(body.begin() + first, body.end());
    body.resize(first);
    for (size_t i = 0; i < own.size(); ++i) {
      makers[own[i]] = {n, i + 1};
      for (const Carried& value : at(own[i]).carried) makers[value.after] = {n, i + 1};
    }
  }
  std::vector<size_t> placed(count);
  // A part may use what an earlier one made, which then has to get that far first.
  const std::function<void(int, size_t)> advance = [&](int n, size_t end) {
    while (placed[n] < end) {
      const Reg reg = parts[n][placed[n]++];
      visit_needs(reg, [&](Reg need) {
        if (const auto maker = makers.find(need); maker != makers.end()) std::apply(advance, maker->second);
      });
      open_.back().body.push_back(reg);
    }
  };
  // Counted from the end, since the first part also makes the addresses that all share.
  size_t longest = 0;
  for (const Regs& own : parts) longest = std::max(longest, own.size());
  for (size_t left = longest; left-- > 0;) {
    for (int n = 0; n < count; ++n) advance(n, parts[n].size() - std::min(left, parts[n].size()));
  }
}

LoopFunction LoopBuilder::finish() {
  function_.body = std::move(open_[0].body);
  return std::move(function_);
}

}  // namespace strop
