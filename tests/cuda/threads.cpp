#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <string>

#include "base/dtype.h"
#include "stand_in.h"

// A block's threads are fibres, each of which runs until it must wait. Their order changes at every barrier,
// so one that is missing shows. A copy in the background leaves NaN until its thread waits for it.

namespace stand_in {
namespace {

constexpr int warp = 32;
constexpr int page = 4096;
constexpr size_t stack_bytes = 128 << 10;

constexpr int copied_bytes = 16;

struct Copy {
  char* to;
  const char* from;
  int bytes;
};

struct Instruction {
  std::string name;
  std::vector<int> operands;
};

struct Thread {
  enum class Stop : uint8_t { none, barrier, warp_instruction, end };
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(stack_bytes);
  Stop stop = Stop::none;
  const Instruction* instruction = nullptr;
  void* const* operands = nullptr;
  std::deque<std::vector<Copy>> batches;  ///< the last is still open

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
  instruction.name.assign(text, std::strcspn(text, " ;"));
  for (const char* mark = std::strchr(text, '%'); mark != nullptr; mark = std::strchr(mark + 1, '%'))
    instruction.operands.push_back(std::stoi(mark + 1));
  return instruction;
}

[[noreturn]] void refuse(const std::string& what) {
  std::fprintf(stderr, "the stand-in has no %s\n", what.c_str());
  std::abort();
}

void require_aligned(const char* address, int bytes = 0) {
  if ((std::bit_cast<uintptr_t>(address) | bytes) % copied_bytes != 0) refuse("copy that is not aligned");
}

void start_copy(Thread& thread) {
  const Copy copy{services().shared + thread.operand<int>(0), thread.operand<const char*>(1),
                  thread.operand<int>(2)};
  require_aligned(copy.to);
  require_aligned(copy.from);
  std::memset(copy.to, 0xFF, copied_bytes);
  thread.batches.back().push_back(copy);
}

void await_batches(Thread& thread, int left) {
  for (; std::ssize(thread.batches) - 1 > left; thread.batches.pop_front()) {
    for (const auto& [to, from, bytes] : thread.batches.front())
      std::fill(std::copy_n(from, bytes, to), to + copied_bytes, 0);
  }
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
             name == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32" ||
             name == "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32" ||
             name == "ldmatrix.sync.aligned.m8n8.x4.shared.b16") {
    stop_for(Thread::Stop::warp_instruction);
  } else if (name == "cp.async.cg.shared.global") {
    start_copy(thread);
  } else if (name == "cp.async.commit_group") {
    thread.batches.emplace_back();
  } else if (name == "cp.async.wait_group") {
    await_batches(thread, std::stoi(text + name.size()));
  } else if (name == "cp.async.bulk.prefetch.L2.global") {
    require_aligned(thread.operand<const char*>(0), thread.operand<int>(1));
  } else if (name != "griddepcontrol.wait" && name != "griddepcontrol.launch_dependents") {
    refuse("instruction " + name);
  }
}

/// D = A B + C, with the fragments that PTX's manual gives for m16n8k16 and m16n8k8. The operands are d0-3,
/// a0-3, b0-1 and c0-3, and a word of A or B holds two steps of the depth, or one of tf32.
void multiply(Thread* lanes) {
  const bool is_brain = lanes->instruction->name.find("bf16") != std::string::npos;
  const int in_a_word = lanes->instruction->name.find("tf32") != std::string::npos ? 1 : 2;
  const auto element = [&](int line, int word, int step) {
    const uint32_t all = lanes[line * 4 + step / in_a_word % 4].operand<uint32_t>(word);
    if (in_a_word == 1) return std::bit_cast<float>(all & ~0x1FFFU);
    const auto bits = static_cast<uint16_t>(all >> (step % 2 * 16));
    return is_brain ? std::bit_cast<float>(uint32_t{bits} << 16) : from_float16(bits);
  };
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      const Thread& owner = lanes[row % 8 * 4 + column / 2];
      const int place = row / 8 * 2 + column % 2;
      float sum = owner.operand<float>(10 + place);
      for (int k = 0; k < 8 * in_a_word; ++k) {
        const int later = k / in_a_word / 4;
        sum += element(row % 8, 4 + row / 8 + later * 2, k) * element(column, 8 + later, k);
      }
      owner.operand<float>(place) = sum;
    }
  }
}

/// Thread 8 m + r has the address of row r of matrix m, whose words go to threads 4 r to 4 r + 3.
void load_matrices(Thread* lanes) {
  for (int source = 0; source < warp; ++source) {
    const char* row = services().shared + lanes[source].operand<int>(4);
    require_aligned(row);
    for (int word = 0; word < 4; ++word)
      std::memcpy(&lanes[source % 8 * 4 + word].operand<int>(source / 8), row + word * sizeof(int),
                  sizeof(int));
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
    const auto waiting = std::count_if(lanes, lanes + count, [](const Thread& thread) {
      return thread.stop == Thread::Stop::warp_instruction;
    });
    if (waiting != warp) return waiting == 0;
    lanes->instruction->name.starts_with("mma") ? multiply(lanes) : load_matrices(lanes);
  }
}

void begin(Thread& thread) {
  thread.batches.assign(1, {});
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
  static Services only{{}, {}, {}, nullptr, [] { stop_for(Thread::Stop::barrier); }, execute};
  return only;
}

bool run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              const std::vector<int64_t>& arguments) {
  machine().threads.resize(std::max<size_t>(machine().threads.size(), threads));
  machine().instructions.clear();
  machine().kernel = [&] { kernel.entry(arguments.data()); };
  services().grid.x = blocks;
  for (services().block.x = blocks; services().block.x-- > 0;) {
    std::vector<char> shared(shared_bytes + page, '\xFF');
    services().shared = shared.data();
    const auto is_untouched = [](char byte) { return byte == '\xFF'; };
    if (!run_block(static_cast<int>(threads)) ||
        !std::all_of(shared.end() - page, shared.end(), is_untouched))
      return false;
  }
  return true;
}

}  // namespace stand_in
