#pragma once

#include <deque>
#include <vector>

#include "ir/scalar.h"

// The loop IR: structured loops over single-assignment values, already vectorised and unrolled.

namespace strop {

/// No value has a half type, but some instructions take their operands as one.
enum class Element : uint8_t {
  none,
  bit,
  byte,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  pointer,
  shared_pointer,  ///< into the shared memory of a GPU's block
};

inline bool is_float(Element element) { return element == Element::float32 || element == Element::float64; }

struct Type {
  Element element = Element::none;
  int lanes = 1;
  auto operator<=>(const Type&) const = default;
};

/// A value: the position of the instruction that makes it.
enum class Reg : int { none = -1 };

/// What an instruction does, with its operands. Those from `store` on are kept even if nothing uses them.
enum class Code : uint8_t {
  argument,   ///< number `value` of a KernelFunction's
  parameter,  ///< on a GPU: buffer number `value` if it is a pointer, and otherwise that size
  constant,   ///< `value` in each lane
  steps,      ///< 0, value, 2 × value, ... across the lanes
  operation,  ///< `op` on the operands; never min or max of floats, nor a transcendental
  unsigned_divide,
  unsigned_less_equal,  ///< not on a GPU
  shift_left,
  shift_right,  ///< arithmetic
  convert,      ///< to `type`, by value
  reinterpret,  ///< to `type`, by bits
  nearest,      ///< the int32 nearest to a float32
  scale,        ///< x, n: x × 2^n for a whole float n, rounded once. Only AVX-512 has it, for 16 lanes.
  from_half,    ///< the float32 for the bits of a float16
  to_half,      ///< the inverse, rounded
  dot,   ///< sum, left, right: the Multiplier::Kind `value`, on words; bytes in int16 are spread out first
  call,  ///< function number `value` of `runtime/functions.h`
  /// Eight sums, then a fragment of four words of each factor, which hold Elements `value`: a thread's part
  /// in its warp's product of 16 rows and 16 columns. `lower/gpu_contract.cpp` has the layout.
  tensor_product,
  splat,
  rotate,      ///< the lanes, by `value`
  zip,         ///< two vectors' lanes in turn, from lane `value` of each
  swap_lanes,  ///< lane i takes lane i xor `value`
  interleave,  ///< vector number `value` of those that the operands' lanes fill, taken in turn
  spread,      ///< bits, evenly over the more lanes of `type`, with clear ones after each
  pick,        ///< the inverse, of any element, from lane `value` on
  first_lane,
  lanes_from,     ///< as many as `type` has, from lane `value` on
  any,            ///< whether any lane is set
  offset,         ///< pointer + index × `value` bytes
  load,           ///< pointer [, mask]; a vector of pointers gathers, and masked lanes give zero
  store,          ///< pointer, value [, mask]; a vector of pointers scatters
  stream,         ///< pointer, value: a store that skips the caches where the pointer is aligned
  prefetch,       ///< pointer, into cache level `value`
  barrier,        ///< no access to memory is moved across it, and the threads of a GPU's block meet there
  copy,           ///< to, from [, mask]: starts to copy 16 bytes to shared memory, or zeros where masked
  end_batch,      ///< of a thread's copies
  await_batches,  ///< until at most `value` of them are under way
  loop,           ///< count, then the `carried` values; its own value is the counter, and `value` is Trips
  branch,         ///< runs `body` if the operand is set; `value` is Trips
  carried,        ///< a loop's value inside it, or after it
};

/// What is known of a loop's count.
enum class Trips : uint8_t { any, at_least_one, mostly_none };

/// A value that a loop passes on: `inside` is first `initial`, and then the previous iteration's `next`.
struct Carried {
  Reg initial;
  Reg inside;
  Reg next;
  Reg after;
};

struct Instruction {
  Code code = Code::constant;
  Type type{};
  std::vector<Reg> operands{};
  Op op = Op::add;
  Number value{};
  std::vector<Reg> body{};
  std::vector<Carried> carried{};
  bool is_short = false;  ///< an int64 that int32 holds, which halves a GPU's work on it
};

struct LoopFunction {
  std::deque<Instruction> instructions;
  std::vector<Reg> body;

  const Instruction& operator[](Reg reg) const { return instructions.at(static_cast<size_t>(reg)); }
  Instruction& operator[](Reg reg) { return instructions.at(static_cast<size_t>(reg)); }
};

/// For each instruction, whether an effect needs it. Emitters make some values only to look at them.
std::vector<bool> live_values(const LoopFunction& function);

/// The positions of a KernelFunction's arguments, and then what only a GPU's kernel has.
enum class KernelArgument : uint8_t { buffers, sizes, scratch, zeros, fault, work_item, thread, shared };

/// The `value` of a load or a store of a vector on a GPU, if its address is a multiple of its size.
constexpr int64_t aligned_access = 1;
/// The same, for a load by which a warp reads four 8×8 matrices for tensor cores: each thread has a row's
/// address.
constexpr int64_t fragment_access = 2;

}  // namespace strop
