#include "runtime/places.h"

#include "base/numbers.h"
#include "runtime/faults.h"

namespace strop {

int64_t temporary_bytes(const Formula& bytes, std::span<const int64_t> sizes) {
  const int64_t count = bytes.evaluate(sizes);
  require<OutOfMemory>(count < addressable_bytes, "out of memory: a temporary tensor needs {} bytes", count);
  return round_up(count, cache_line_bytes);
}

void lay_out_slots(const Phase& phase, std::span<const int64_t> sizes, int64_t start, SlotLayout& layout) {
  layout.offsets.clear();
  layout.end = start;
  for (const std::vector<Formula>& buffers : phase.slots) {
    const int64_t offset = layout.offsets.emplace_back(layout.end);
    for (const Formula& bytes : buffers)
      layout.end = std::max(layout.end, offset + temporary_bytes(bytes, sizes));
  }
}

void* address_of(const Place& place, const Addresses& addresses, const SlotLayout& slots, std::byte* memory) {
  switch (place.kind) {
    case Place::Kind::input: return const_cast<void*>(addresses.inputs[place.index]);
    case Place::Kind::output: return addresses.outputs[place.index];
    case Place::Kind::weight: return const_cast<void*>(addresses.weights[place.index]);
    case Place::Kind::prepared: return addresses.prepared + place.index;
    default: return memory + slots.offsets[place.index];
  }
}

void require_no_fault(int32_t fault, const Step& step) {
  switch (static_cast<Fault>(fault)) {
    case Fault::none: return;
    case Fault::index_out_of_range: fail<BadIndex>("index out of range in {}", step.origin);
    case Fault::division_by_zero: fail<InputError>("integer division by zero in {}", step.origin);
    default: fail<InputError>("a value is outside the operator's domain in {}", step.origin);
  }
}

}  // namespace strop
