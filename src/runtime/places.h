#pragma once

#include <span>

#include "runtime/plan.h"

// Where a phase's buffers lie, on a processor or on a GPU.

namespace strop {

/// The memory behind each kind of Place.
struct Addresses {
  std::span<const void* const> inputs{};
  std::span<void* const> outputs{};
  std::span<const void* const> weights{};
  std::byte* prepared = nullptr;
  Pages* workspace = nullptr;  ///< for the slots, if executors that take turns are to share it
};

/// The size of a temporary buffer, in whole cache lines. Throws an OutOfMemory if it could not be addressed.
int64_t temporary_bytes(const Formula& bytes, std::span<const int64_t> sizes);

struct SlotLayout {
  std::vector<int64_t> offsets;
  int64_t end = 0;
};

/// Puts the slots one after another from `start`. It reuses `layout`, so that a call allocates nothing.
void lay_out_slots(const Phase& phase, std::span<const int64_t> sizes, int64_t start, SlotLayout& layout);

/// `memory` is what the slots' offsets count from.
void* address_of(const Place& place, const Addresses& addresses, const SlotLayout& slots, std::byte* memory);

/// Throws an InputError unless a kernel of this step has left Fault::none.
void require_no_fault(int32_t fault, const Step& step);

}  // namespace strop
