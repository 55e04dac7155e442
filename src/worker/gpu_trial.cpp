#include "worker/gpu_trial.h"

namespace strop::worker {

GpuTrial::GpuTrial(const Phase& phase, Device& device, std::span<const int64_t> sizes,
                   const std::vector<std::span<std::byte>>& operands)
    : device_(device), executor_(phase, device), workspace_(device.allocate(executor_.resize(sizes))) {
  for (const std::span<std::byte> bytes : operands) {
    operands_.push_back(memory_.emplace_back(device.allocate(std::ssize(bytes))).get());
    device.upload(operands_.back(), bytes.data(), std::ssize(bytes), nullptr);
  }
}

void GpuTrial::fetch(int operand, std::span<std::byte> place) {
  run();
  device_.download(place.data(), operands_.at(operand), std::ssize(place), nullptr);
  device_.wait(nullptr);
  executor_.report_faults(nullptr);
}

double GpuTrial::seconds(int runs) {
  run();  // keeps the device busy while the others are queued
  const Resource first = device_.mark(nullptr);
  for (int i = 0; i < runs; ++i) run();
  const Resource last = device_.mark(nullptr);
  device_.wait(nullptr);
  return device_.seconds_between(first, last) / runs;
}

}  // namespace strop::worker
