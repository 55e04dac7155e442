#include "plan/slots.h"

namespace strop {

std::vector<int> assign_slots(const std::vector<Lifetime>& lifetimes) {
  struct Slot {
    int64_t bytes;
    int busy_until;
  };
  std::vector<Slot> slots;
  std::vector<int> assignment;
  for (const Lifetime& buffer : lifetimes) {
    const int64_t bytes = hint_of(buffer.bytes);
    // A free one; of those the one that must grow least; then the one freed last, which is likeliest to be in
    // the cache.
    const auto badness = [&](const Slot& slot) {
      return std::tuple(slot.busy_until >= buffer.first, std::max<int64_t>(bytes - slot.bytes, 0),
                        -slot.busy_until);
    };
    auto slot = std::ranges::min_element(slots, {}, badness);
    if (slot == slots.end() || slot->busy_until >= buffer.first) slot = slots.insert(slots.end(), {0, 0});
    *slot = {std::max(slot->bytes, bytes), buffer.last};
    assignment.push_back(static_cast<int>(slot - slots.begin()));
  }
  return assignment;
}

}  // namespace strop
