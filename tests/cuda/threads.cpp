#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>

#include "base/dtype.h"
#include "stand_in.h"

// A block's threads are fibres, each of which runs until it must wait. Their order changes at every barrier,
// so one that is missing shows.

namespace stand_in {
namespace {

constexpr int warp = 32;
constexpr size_t stack_bytes = 128 << 10;

struct Instruction {
  std::string name;
  std::vector<int> operands;
};

struct Thread {
  enum class Stop : uint8_t { none, barrier, product, end };
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(stack_bytes);
  Stop stop = Stop::none;
  const Instruction* instruction = nullptr;
  void* const* operands = nullptr;

  template <class Value>
  Value& operand(int position) const {
    return *static_cast<Value*>(operands[instruction->operands.at(position)]);
  }
};

struct Machine {
  std::vector<Thread> threads;
  ucontext_t scheduler{};
  std::function<void()> kernel;
  std::map<const char*, Instruction> instructions;
};

Machine& machine() {
  static Machine only;
  return only;
}

Thread& current() { return machine().threads[services().thread.x]; }

void stop_for(Thread::Stop reason) {
  current().stop = reason;
  swapcontext(&current().context, &machine().scheduler);
}

float from_float16(uint16_t bits) { return static_cast<float>(std::bit_cast<strop::Half>(bits)); }

const Instruction& parsed(const char* text) {
  Instruction& instruction = machine().instructions[text];
  if (!instruction.name.empty()) return instruction;
  instruction.name.assign(text, std::strcspn(text, " "));
  for (const char* mark = std::strchr(text, '%'); mark != nullptr; mark = std::strchr(mark + 1, '%'))
    instruction.operands.push_back(std::stoi(mark + 1));
  return instruction;
}

void execute(const char* text, void* const* operands) {
  Thread& thread = current();
  thread.instruction = &parsed(text);
  thread.operands = operands;
  const std::string& name = thread.instruction->name;
  if (name == "cvt.f32.f16") {
    thread.operand<float>(0) = from_float16(thread.operand<uint16_t>(1));
  } else if (name == "cvt.rn.f16.f32") {
    thread.operand<strop::Half>(0) = static_cast<strop::Half>(thread.operand<float>(1));
  } else if (name == "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" ||
             name == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32") {
    stop_for(Thread::Stop::product);
  } else {
    std::fprintf(stderr, "the stand-in has no instruction %s\n", name.c_str());
    std::abort();
  }
}

/// D = A B + C, with the fragments that PTX's manual gives for m16n8k16. The operands are d0-3, a0-3, b0-1
/// and c0-3, and a word of A or B holds two steps of the depth.
void multiply(Thread* lanes) {
  const bool is_brain = lanes->instruction->name.find("bf16") != std::string::npos;
  const auto half = [&](int lane, int word, int step) {
    const auto bits = static_cast<uint16_t>(lanes[lane].operand<uint32_t>(word) >> (step % 2 * 16));
    return is_brain ? std::bit_cast<float>(uint32_t{bits} << 16) : from_float16(bits);
  };
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      const Thread& owner = lanes[row % 8 * 4 + column / 2];
      const int place = row / 8 * 2 + column % 2;
      float sum = owner.operand<float>(10 + place);
      for (int k = 0; k < 16; ++k)
        sum += half(row % 8 * 4 + k % 8 / 2, 4 + row / 8 + k / 8 * 2, k) *
               half(column * 4 + k % 8 / 2, 8 + k / 8, k);
      owner.operand<float>(place) = sum;
    }
  }
}

/// Until all of its threads are at a barrier, or at their end.
bool run_warp(int first, int count, bool backwards) {
  Thread* lanes = &machine().threads[first];
  for (;;) {
    for (int i = 0; i < count; ++i) {
      services().thread.x = first + (backwards ? count - 1 - i : i);
      swapcontext(&machine().scheduler, &current().context);
    }
    const auto multiplying = std::count_if(
        lanes, lanes + count, [](const Thread& thread) { return thread.stop == Thread::Stop::product; });
    if (multiplying != warp) return multiplying == 0;
    multiply(lanes);
  }
}

void begin(Thread& thread) {
  getcontext(&thread.context);
  thread.context.uc_stack = {.ss_sp = thread.stack.data(), .ss_flags = 0, .ss_size = stack_bytes};
  makecontext(
      &thread.context,
      [] {
        machine().kernel();
        stop_for(Thread::Stop::end);
      },
      0);
}

bool run_block(int count) {
  std::vector<Thread>& threads = machine().threads;
  std::for_each_n(threads.begin(), count, begin);
  const int warps = (count + warp - 1) / warp;
  for (bool backwards = services().block.x % 2 == 0;; backwards = !backwards) {
    for (int i = 0; i < warps; ++i) {
      const int first = (backwards ? warps - 1 - i : i) * warp;
      if (!run_warp(first, std::min(warp, count - first), backwards)) return false;
    }
    const auto ended = std::count_if(threads.begin(), threads.begin() + count,
                                     [](const Thread& thread) { return thread.stop == Thread::Stop::end; });
    if (ended > 0) return ended == count;
  }
}

}  // namespace

Services& services() {
  static Services only{{}, {}, {}, [] { stop_for(Thread::Stop::barrier); }, execute};
  return only;
}

bool run_grid(const Kernel& kernel, unsigned blocks, unsigned threads,
              const std::vector<int64_t>& arguments) {
  machine().threads.resize(std::max<size_t>(machine().threads.size(), threads));
  machine().instructions.clear();
  machine().kernel = [&] { kernel.entry(arguments.data()); };
  services().grid.x = blocks;
  for (services().block.x = blocks; services().block.x-- > 0;) {
    if (!run_block(static_cast<int>(threads))) return false;
  }
  return true;
}

}  // namespace stand_in
