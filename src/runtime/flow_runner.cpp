#include "runtime/flow_runner.h"

#include <sys/random.h>

#include <chrono>
#include <cstring>

#include "base/interrupt.h"
#include "base/numbers.h"
#include "runtime/faults.h"
#include "runtime/sequences.h"
#include "runtime/suppression.h"

namespace strop {
namespace {

/// A tensor is held as a sequence of one.
using Register = std::vector<Held>;
using Kind = Action::Kind;
using Clock = std::chrono::steady_clock;

constexpr auto time_between_polls = std::chrono::milliseconds(50);

/// Whether a position may be that after the last element, as it may for an insertion.
enum class End : uint8_t { excluded, included };

/// A negative `given` counts from the end.
int64_t position_in(const Register& sequence, int64_t given, End end) {
  const int64_t count = std::ssize(sequence);
  require<BadIndex>(given >= -count && (end == End::included ? given <= count : given < count),
                    "index {} is out of range for a sequence of {} tensors", given, count);
  return given < 0 ? given + count : given;
}

bool is_true(const Register& flag) { return *flag[0].as<uint8_t>() != 0; }

}  // namespace

/// The registers, sizes and memory of one call. An idle one is kept for a later call.
class FlowRunner::Call {
 public:
  explicit Call(FlowRunner& runner)
      : runner_(runner),
        flow_(runner.flow_),
        sizes_(flow_.signature.sizes.size()),
        registers_(flow_.registers) {}

  void run(std::span<const Argument> arguments, const Caller& caller) {
    caller_ = &caller;
    has_donations_ = std::ranges::any_of(arguments, &Argument::is_donated);
    std::vector<Register> results;
    while_unchanged(runner_.files, [&] { results = run_main(arguments); });
    deliver(results);
  }

  Pages workspace;

  /// Drops the tensors of a run that failed.
  void clear() { std::ranges::fill(registers_, Register()); }

 private:
  std::vector<Register> run_main(std::span<const Argument> arguments) {
    views_.clear();
    for (size_t i = 0; i < flow_.arguments.size(); ++i) {
      const Argument& argument = arguments[flow_.arguments[i]];
      if (argument.form == Form::tensor) views_.push_back(argument.tensors[0]);
      Register& place = registers_[flow_.main.parameters[i]];
      place.clear();
      for (const auto& [data, dtype, shape] : argument.tensors)
        place.push_back({nullptr, const_cast<void*>(data), dtype, {shape.begin(), shape.end()}});
    }
    if (!flow_.signature.inputs.empty()) bind_sizes(flow_.signature, views_, sizes_);
    delivered_.assign(flow_.outputs.size(), false);
    return run_block(flow_.main);
  }

  /// Copies to the caller the outputs that no program has written there already.
  void deliver(std::vector<Register>& results) {
    if (has_donations_) detach_from_inputs(results);
    auto next = results.begin();
    for (int output = 0; output < length(flow_.outputs); ++output) {
      if (flow_.outputs[output] == Form::nothing) continue;
      for (const Held& tensor : *next++) {
        if (delivered_[output]) continue;
        void* place = caller_->allocate(output, flow_.outputs[output], tensor.dtype, tensor.shape);
        if (tensor.bytes() > 0) std::memmove(place, tensor.data, tensor.bytes());
      }
    }
  }

  /// An output that is an input as it came must be read before another output is written over it.
  void detach_from_inputs(std::vector<Register>& results) {
    auto next = results.begin();
    for (int output = 0; output < length(flow_.outputs); ++output) {
      if (flow_.outputs[output] == Form::nothing) continue;
      for (Held& tensor : *next++) {
        if (delivered_[output] || tensor.owner || tensor.bytes() == 0) continue;
        Held copy = heap_.make(tensor.dtype, tensor.shape);
        std::memcpy(copy.data, tensor.data, tensor.bytes());
        tensor = std::move(copy);
      }
    }
  }

  /// Whether anything after this action of the main block may read the memory at `place`.
  bool is_read_later(const void* place, const Action& action) const {
    if (runner_.last_assumption_ != nullptr && &action < runner_.last_assumption_) return true;
    for (int id = 0; id < length(registers_); ++id) {
      if (std::ranges::count(registers_[id], place, &Held::data) > 0 && !contains(action.dying, id))
        return true;
    }
    return false;
  }

  /// Whether the program, whose inputs are `views_`, can write this result to `place` as it goes.
  bool can_overwrite(const void* place, const Plan& plan, int result) const {
    for (int input = 0; input < length(views_); ++input) {
      if (views_[input].data == place && !contains(plan.may_replace.at(result), input)) return false;
    }
    return true;
  }

  std::vector<Register> run_block(const Block& block) {
    std::vector<Register> yielded;
    for (const Action& action : block.actions) {
      for (const SizeCheck& check : action.checks) apply_check(flow_.signature, check, sizes_);
      std::vector<Register> results = perform(action);
      for (size_t i = 0; i < action.results.size(); ++i)
        registers_[action.results[i]] = std::move(results[i]);
      for (const int dead : action.dying) registers_[dead].clear();
      if (action.kind == Kind::yield) yielded = std::move(results);
    }
    return yielded;
  }

  std::vector<Register> perform(const Action& action) {
    switch (action.kind) {
      case Kind::run: return run_program(action);
      case Kind::branch: return run_block(action.blocks[is_true(registers_[action.operands[0]]) ? 0 : 1]);
      case Kind::loop: return run_loop(action);
      case Kind::yield: return operands_of(action);
      case Kind::refuse: throw InputError(action.summary);
      default: break;
    }
    try {
      std::vector<Register> results;
      if (action.kind == Kind::measure) {
        measure(action);
      } else {
        results.push_back(compute(action));
      }
      return results;
    } catch (const BadIndex& error) {
      fail<BadIndex>("{}: {}", action.origin, error.what());
    } catch (const InputError& error) {
      fail<InputError>("{}: {}", action.origin, error.what());
    }
  }

  int64_t number(const Action& action, size_t position) const {
    return action.numbers[position].evaluate(sizes_);
  }
  const Held& tensor(const Action& action, size_t position) const {
    return registers_[action.operands[position]][0];
  }

  /// The values of the numbers from `first` on. They are valid until this is next called.
  std::span<const int64_t> numbers_from(const Action& action, size_t first) {
    numbers_.clear();
    for (size_t i = first; i < action.numbers.size(); ++i) numbers_.push_back(number(action, i));
    return numbers_;
  }

  /// Moved if this is its last use, so that a loop appends to a sequence without copying it.
  Register operand(const Action& action, size_t position) {
    const int source = action.operands[position];
    const bool is_last =
        contains(action.dying, source) && !contains(std::span(action.operands).subspan(position + 1), source);
    return is_last ? std::move(registers_[source]) : registers_[source];
  }

  std::vector<Register> operands_of(const Action& action) {
    std::vector<Register> values(action.operands.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = operand(action, i);
    return values;
  }

  std::vector<Register> run_program(const Action& action) {
    Program& program = *runner_.programs_[action.program];
    views_.clear();
    std::span<const int64_t> carried = numbers_from(action, 0);
    const auto add_carrier = [&] {
      views_.push_back({nullptr, DType::boolean, carried.first(std::min(carried.size(), most_carried_axes))});
      carried = carried.subspan(views_.back().shape.size());
    };
    if (!carried.empty()) add_carrier();
    for (const int source : action.operands) views_.push_back(registers_[source][0].view());
    while (!carried.empty()) add_carrier();
    std::vector<Register> results(action.results.size());
    std::vector<std::pair<int, void*>> deferred;  // results that replace an input once the program is through
    const auto allocate = [&](int result, std::span<const int64_t> shape) {
      const DType dtype = program.plan().outputs[result].dtype;
      const int output = action.outputs[result];
      const auto in_heap = [&] { return results[result].emplace_back(heap_.make(dtype, shape)).data; };
      if (output < 0) return in_heap();
      const int64_t bytes = bytes_of(dtype, shape);  // refuses a size that would overflow in the caller
      void* place = caller_->allocate(output, Form::tensor, dtype, shape);
      const bool may_be_input = has_donations_ && bytes > 0;
      if (may_be_input && is_read_later(place, action)) return in_heap();
      delivered_[output] = true;
      if (may_be_input && !can_overwrite(place, program.plan(), result)) {
        deferred.emplace_back(result, place);
        return in_heap();
      }
      results[result].push_back({nullptr, place, dtype, {shape.begin(), shape.end()}});
      return place;
    };
    Timeline timeline;
    program.run(views_, std::ref(allocate), caller_->team, caller_->observe ? &timeline : nullptr,
                &workspace);
    for (const auto& [result, place] : deferred)
      std::memcpy(place, results[result][0].data, results[result][0].bytes());
    if (caller_->observe) caller_->observe(action.program, views_, std::move(timeline));
    return results;
  }

  std::vector<Register> run_loop(const Action& action) {
    const Block& body = action.blocks[0];
    const int64_t most = number(action, 0);
    std::vector<Register> results(action.results.size());
    for (size_t i = 0; i < action.operands.size(); ++i) results[i] = registers_[action.operands[i]];
    const int counter = action.readings[0].size;
    for (int64_t step = 0; is_true(results[0]); ++step) {
      // A larger count, such as the 2^63 - 1 that stands for none, arrives as the first that is too large.
      require<InputError>(step <= flow_.signature.sizes[counter].max,
                          "a loop has reached the limit of {} steps", step);
      if (step >= most) break;
      set_size(counter, step);
      for (size_t i = 0; i < body.parameters.size(); ++i)
        registers_[body.parameters[i]] = std::move(results[i]);
      std::vector<Register> next = run_block(body);
      for (size_t i = 0; i < results.size(); ++i) {
        if (i < body.parameters.size()) {
          results[i] = std::move(next[i]);
        } else {
          results[i].push_back(std::move(next[i][0]));
        }
      }
      poll_interrupt();
      if (caller_->poll && Clock::now() >= next_poll_) {
        caller_->poll();
        next_poll_ = Clock::now() + time_between_polls;
      }
    }
    return results;
  }

  void set_size(int number, int64_t value) {
    const SizeRange& range = flow_.signature.sizes[number];
    require<InputError>(value >= range.min && value <= range.max,
                        "a size would be {}, but it must be from {} to {}", value, range.min, range.max);
    sizes_[number] = value;
  }

  void measure(const Action& action) {
    for (size_t i = 0; i < action.readings.size(); ++i) {
      const auto& [kind, size, axis] = action.readings[i];
      switch (kind) {
        case Reading::Kind::axis: set_size(size, tensor(action, i).shape.at(axis)); break;
        case Reading::Kind::value: set_size(size, *tensor(action, i).as<int64_t>()); break;
        default: set_size(size, std::ssize(registers_[action.operands[i]]));
      }
    }
  }

  /// The actions that have one result and no block.
  Register compute(const Action& action) {
    switch (action.kind) {
      case Kind::seed: return {new_seed(action)};
      case Kind::number: {
        const Held scalar = heap_.make(DType::int64, {});
        *static_cast<int64_t*>(scalar.data) = number(action, 0);
        return {scalar};
      }
      case Kind::extent: return {{nullptr, nullptr, DType::boolean, {number(action, 0)}}};
      case Kind::suppress_boxes:
        return {suppress_boxes(heap_, tensor(action, 0), tensor(action, 1),
                               {*tensor(action, 2).as<int64_t>(), *tensor(action, 3).as<float>(),
                                *tensor(action, 4).as<float>()})};
      case Kind::split:
        return split_tensor(heap_, tensor(action, 0), static_cast<int>(number(action, 0)), tensor(action, 1),
                            number(action, 1) != 0);
      case Kind::join: {
        const Register& parts = registers_[action.operands[0]];
        if (parts.empty()) return {heap_.make(action.dtype, numbers_from(action, 2))};
        return {join_tensors(heap_, parts, static_cast<int>(number(action, 0)), number(action, 1) != 0)};
      }
      case Kind::take: {
        const Register& sequence = registers_[action.operands[0]];
        const Held& element = sequence[position_in(sequence, number(action, 0), End::excluded)];
        require<InputError>(length(element.shape) == number(action, 1),
                            "the tensors of a sequence differ in their number of axes");
        return {element};
      }
      case Kind::collect: {
        Register sequence;
        for (size_t i = 0; i < action.operands.size(); ++i) sequence.push_back(tensor(action, i));
        return sequence;
      }
      default: return edited_sequence(action);
    }
  }

  /// Does an `erase` or an `insert`.
  Register edited_sequence(const Action& action) {
    Register sequence = operand(action, 0);
    if (action.kind == Kind::erase) {
      sequence.erase(sequence.begin() + position_in(sequence, number(action, 0), End::excluded));
    } else {
      const int64_t place = action.numbers.empty() ? std::ssize(sequence) : number(action, 0);
      sequence.insert(sequence.begin() + position_in(sequence, place, End::included), tensor(action, 1));
    }
    return sequence;
  }

  Held new_seed(const Action& action) {
    Held seed = heap_.make(DType::int64, {});
    if (action.numbers.empty()) {
      require(getrandom(seed.data, sizeof(uint64_t), 0) == sizeof(uint64_t),
              "the system gave no random seed");
    } else {
      *static_cast<uint64_t*>(seed.data) = (runner_.draws_++ << 32) + number(action, 0);
    }
    return seed;
  }

  FlowRunner& runner_;
  const Flow& flow_;
  const Caller* caller_ = nullptr;
  Heap heap_;
  bool has_donations_ = false;
  std::vector<int64_t> sizes_;
  std::vector<Register> registers_;
  std::vector<bool> delivered_;  // by output
  std::vector<TensorView> views_;
  std::vector<int64_t> numbers_;
  Clock::time_point next_poll_;
};

FlowRunner::FlowRunner(Flow flow, std::vector<Program*> programs)
    : flow_(std::move(flow)), programs_(std::move(programs)) {
  for (const Action& action : flow_.main.actions) {
    if (assumes(action)) last_assumption_ = &action;
  }
}

FlowRunner::~FlowRunner() = default;

void FlowRunner::share_workspace() {
  static std::mutex mutex;
  static std::weak_ptr<Spares<Pages>> in_use;
  const ForkDelay delay;
  const std::lock_guard lock(mutex);
  shared_workspaces_ = in_use.lock();
  if (!shared_workspaces_) in_use = shared_workspaces_ = std::make_shared<Spares<Pages>>();
}

void FlowRunner::run(std::span<const Argument> arguments, const Caller& caller) {
  std::unique_ptr<Call> call = calls_.take();
  if (!call) call = std::make_unique<Call>(*this);
  std::unique_ptr<Pages> shared = shared_workspaces_ ? shared_workspaces_->take() : nullptr;
  if (shared) call->workspace = std::move(*shared);
  const auto finish = [&] {
    if (shared_workspaces_)
      shared_workspaces_->put_back(std::make_unique<Pages>(std::exchange(call->workspace, Pages())));
    calls_.put_back(std::move(call));
  };
  try {
    call->run(arguments, caller);
  } catch (const WrongAssumption&) {  // which may happen in every call, so its memory is worth keeping
    call->clear();
    finish();
    throw;
  }
  finish();
}

}  // namespace strop
