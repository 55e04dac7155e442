#include "runtime/prepare.h"

#include <cstring>
#include <ranges>
#include <set>

#include "base/numbers.h"
#include "runtime/executor.h"

namespace strop {
namespace {

/// A large weight is copied in parts, so that a mapped file can give back its memory in between.
constexpr int64_t copied_part_bytes = 8 << 20;

/// For each prepared weight that the phase uses, the last step that does.
std::map<int64_t, int> last_uses(const Phase& phase) {
  std::map<int64_t, int> steps;
  for (int step = 0; step < length(phase.steps); ++step) {
    for (const Place& place : phase.steps[step].buffers) {
      if (place.kind == Place::Kind::prepared) steps[place.index] = step;
    }
  }
  return steps;
}

/// Runs one step at a time, and hands each tensor to the store as soon as it is complete. So a program whose
/// weights are there already never holds a second copy.
class Preparation {
 public:
  Preparation(const Plan& plan, std::span<const void* const> weights)
      : plan_(plan), weights_(weights), arena_(plan.prepared_bytes) {
    lay_out_slots(plan.prepare, {}, 0, slots_);
    temporaries_ = Pages(slots_.end);
  }

  void copy(const WeightCopy& copy, const std::function<void()>& release) {
    std::byte* place = open(copy.offset);
    for (int64_t done = 0; done < copy.bytes; done += copied_part_bytes) {
      std::memcpy(place + done, static_cast<const std::byte*>(weights_[copy.weight]) + done,
                  std::min(copied_part_bytes, copy.bytes - done));
      if (release) release();
    }
    close(copy.offset);
  }

  void run(int number, Team team) {
    const std::vector<Place>& places = plan_.prepare.steps[number].buffers;
    Phase alone{{plan_.prepare.steps[number]}, {}, {}};
    std::vector<const void*> buffers;
    for (Place& place : alone.steps[0].buffers) {
      buffers.push_back(address(place));
      place = {Place::Kind::weight, length(buffers) - 1};
    }
    Executor(alone, plan_.threads).run({}, {.weights = buffers, .workspace = &scratch_}, team);
    for (const Place& place : std::views::reverse(places)) {
      if (place.kind == Place::Kind::prepared && last_steps_.at(place.index) == number) close(place.index);
    }
  }

  std::map<int64_t, StoredTensor> stored;

 private:
  std::byte* open(int64_t offset) {
    if (!open_.contains(offset)) open_[offset] = arena_.allocate(sizes_.at(offset));
    return open_[offset].data();
  }

  void close(int64_t offset) {
    const auto entry = open_.extract(offset);
    if (entry.empty()) return;
    if (read_by_runs_.contains(offset)) {
      stored[offset] = arena_.store(entry.mapped());
    } else {
      arena_.discard(entry.mapped());
    }
  }

  const void* address(const Place& place) {
    if (place.kind != Place::Kind::prepared)
      return address_of(place, {.weights = weights_}, slots_, temporaries_.data());
    return stored.contains(place.index) ? stored[place.index].get() : open(place.index);
  }

  const Plan& plan_;
  std::span<const void* const> weights_;
  std::map<int64_t, int64_t> sizes_ = prepared_sizes(plan_);
  std::map<int64_t, int> last_steps_ = last_uses(plan_.prepare);
  std::map<int64_t, int> read_by_runs_ = last_uses(plan_.run);
  WeightArena arena_;
  std::map<int64_t, std::span<std::byte>> open_;  // those that are being written
  SlotLayout slots_;
  Pages temporaries_;
  Pages scratch_;
};

}  // namespace

std::map<int64_t, int64_t> prepared_sizes(const Plan& plan) {
  std::map<int64_t, int64_t> sizes;
  for (const Phase* phase : {&plan.prepare, &plan.run}) {
    for (const auto& [offset, step] : last_uses(*phase)) sizes[offset];
  }
  int64_t end = plan.prepared_bytes;
  for (auto& [offset, size] : std::views::reverse(sizes))
    size = std::max<int64_t>(std::exchange(end, offset) - offset, 0);
  return sizes;
}

int64_t kept_bytes(const Plan& plan) {
  const std::map<int64_t, int64_t> sizes = prepared_sizes(plan);
  int64_t bytes = 0;
  for (const auto& [offset, step] : last_uses(plan.run)) bytes += sizes.at(offset);
  return bytes;
}

std::map<int64_t, StoredTensor> prepare_weights(const Plan& plan, std::span<const void* const> weights,
                                                Team team, const std::function<void()>& release) {
  Preparation preparation(plan, weights);
  for (const WeightCopy& copy : plan.copies) preparation.copy(copy, release);
  for (int step = 0; step < length(plan.prepare.steps); ++step) {
    preparation.run(step, team);
    if (release) release();
  }
  return std::move(preparation.stored);
}

}  // namespace strop
