#include "worker/gpu_trial.h"

#include "base/numbers.h"

namespace strop::worker {
namespace {

/// Twice the L2 of an H100. Weights that even the most copies leave there come early enough anyway.
constexpr int64_t enough_cold_bytes = 100 << 20;
constexpr int64_t most_copies = 32;

}  // namespace

GpuTrial::GpuTrial(const Phase& phase, Device& device, std::span<const int64_t> sizes,
                   const std::vector<std::span<std::byte>>& operands, const std::set<int>& cold)
    : device_(device), executor_(phase, device), workspace_(device.allocate(executor_.resize(sizes))) {
  const auto room_for = [&](int number) { return round_up(std::ssize(operands[number]), 256); };
  int64_t all_bytes = 0;
  int64_t cold_bytes = 0;
  for (int i = 0; i < length(operands); ++i) (cold.contains(i) ? cold_bytes : all_bytes) += room_for(i);
  operands_.resize(cold_bytes == 0 ? 1 : std::min(ceil_div(enough_cold_bytes, cold_bytes), most_copies));
  memory_ = device.allocate(all_bytes + cold_bytes * std::ssize(operands_));

  std::byte* free = memory_.get();
  for (int i = 0; i < length(operands); ++i) {
    void* first = std::exchange(free, free + room_for(i));
    device.upload(first, operands[i].data(), std::ssize(operands[i]), nullptr);
    for (std::vector<void*>& turn : operands_) {
      const bool is_own = cold.contains(i) && &turn != operands_.data();
      turn.push_back(is_own ? std::exchange(free, free + room_for(i)) : first);
      if (is_own) device.copy(turn.back(), first, std::ssize(operands[i]), nullptr);
    }
  }
}

void GpuTrial::queue(int runs, Stream stream) {
  for (int i = 0; i < runs; ++i)
    executor_.queue_steps({.outputs = operands_[i % operands_.size()]}, workspace_.get(), stream);
}

void GpuTrial::fetch(int operand, std::span<std::byte> place) {
  queue(1, nullptr);
  device_.download(place.data(), operands_[0].at(operand), std::ssize(place), nullptr);
  device_.wait(nullptr);
  executor_.report_faults(nullptr);
}

double GpuTrial::seconds(int runs) {
  // Or the graph's second replay would find its few copies in the cache.
  if (device_.gpu.is_cuda()) runs = static_cast<int>(round_up(runs, std::ssize(operands_)));
  const Resource graph = device_.record([&](Stream own) { queue(runs, own); });
  const auto replay_or_queue = [&](int count) {
    graph ? device_.replay(graph, nullptr) : queue(count, nullptr);
  };
  replay_or_queue(1);  // keeps the device busy while the others are queued
  const Resource first = device_.mark(nullptr);
  replay_or_queue(runs);
  const Resource last = device_.mark(nullptr);
  device_.wait(nullptr);
  return device_.seconds_between(first, last) / runs;
}

}  // namespace strop::worker
