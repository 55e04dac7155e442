#include "runtime/gpu_executor.h"

#include "base/clock.h"
#include "base/numbers.h"

namespace strop {
namespace {

/// Enough to fill a unit, of blocks that have scratch. Fewer are launched if theirs would outgrow the limit.
constexpr int64_t blocks_of_a_unit = 8;
constexpr int64_t most_scratch_bytes = 256 << 20;

/// PyTorch's allocator goes round a few addresses.
constexpr size_t most_recordings = 8;

}  // namespace

GpuExecutor::GpuExecutor(const Phase& phase, Device& device) : phase_(phase), device_(device) {
  for (const Step& step : phase.steps)
    kernels_.push_back({header_of(step.code->object()), device.kernel_of(step.code->object())});
  if (std::ranges::none_of(kernels_, [](const Kernel& kernel) { return kernel.header.may_fault; })) return;
  const int64_t bytes = std::ssize(kernels_) * int64_t{sizeof(int32_t)};
  faults_ = device.allocate(bytes);
  seen_faults_ = device.allocate_pinned(bytes);
  clear_faults(nullptr);
}

std::span<int32_t> GpuExecutor::seen_faults() const {
  return {static_cast<int32_t*>(seen_faults_.get()), faults_ ? kernels_.size() : 0};
}

void GpuExecutor::clear_faults(Stream stream) {
  std::ranges::fill(seen_faults(), 0);
  device_.upload(faults_.get(), seen_faults_.get(), std::ssize(std::as_bytes(seen_faults())), stream);
  device_.wait(stream);
}

int64_t GpuExecutor::resize(std::span<const int64_t> sizes) {
  if (sizes_ && std::ranges::equal(sizes, *sizes_)) return slots_.end;
  sizes_.reset();
  int64_t scratch = 0;
  for (size_t i = 0; i < kernels_.size(); ++i) {
    Kernel& kernel = kernels_[i];
    kernel.blocks = kernel.work_items = phase_.steps[i].work_items.evaluate(sizes);
    if (!kernel.header.has_scratch) continue;
    kernel.scratch_bytes = temporary_bytes(phase_.steps[i].scratch_bytes, sizes);
    const int64_t room =
        std::max<int64_t>(most_scratch_bytes / std::max<int64_t>(kernel.scratch_bytes, 1), 1);
    kernel.blocks = std::min({kernel.work_items, blocks_of_a_unit * device_.gpu.units, room});
    scratch = std::max(scratch, kernel.blocks * kernel.scratch_bytes);
  }
  lay_out_slots(phase_, sizes, scratch, slots_);
  running_sizes_ = sizes_.emplace(sizes.begin(), sizes.end());
  return slots_.end;
}

void GpuExecutor::launch(int step, const Addresses& addresses, std::byte* workspace, Stream stream) {
  const auto& [header, code, work_items, blocks, scratch_bytes] = kernels_[step];
  if (blocks <= 0) return;
  GpuLaunch launch{code.get(), blocks, header.threads, header.shared_bytes};
  for (const Place& place : phase_.steps[step].buffers)
    launch.pointers.push_back(address_of(place, addresses, slots_, workspace));
  if (phase_.steps[step].copies && launch.pointers.front() == launch.pointers.back()) return;
  if (header.has_scratch) launch.pointers.push_back(workspace);
  if (header.may_fault) launch.pointers.push_back(faults_.get() + step * sizeof(int32_t));
  for (const int size : header.sizes) launch.integers.push_back(running_sizes_.at(size));
  if (header.has_scratch) launch.integers.insert(launch.integers.end(), {scratch_bytes, work_items});
  device_.launch(launch, stream);
}

void GpuExecutor::queue_steps(const Addresses& addresses, std::byte* workspace, Stream stream,
                              const std::function<void(int step)>& after) {
  const auto queue = [&](int first, int end) {
    for (int step = first; step < end; ++step) {
      launch(step, addresses, workspace, stream);
      if (after) after(step);
    }
  };
  int next = 0;
  for (const Repeat& repeat : phase_.repeats) {
    queue(std::exchange(next, repeat.end), repeat.first);
    for (int64_t round = 0, count = repeat.count.evaluate(running_sizes_); round < count; ++round) {
      running_sizes_[repeat.size] = round;
      queue(repeat.first, repeat.end);
    }
  }
  queue(next, length(kernels_));
  if (faults_)
    device_.download(seen_faults_.get(), faults_.get(), std::ssize(std::as_bytes(seen_faults())), stream);
}

void GpuExecutor::run_timed(const Addresses& addresses, std::byte* workspace, Stream stream,
                            Timeline& timeline) {
  const double start = now();
  const Resource first = device_.mark(stream);
  std::vector<std::pair<int, Resource>> ends;
  queue_steps(addresses, workspace, stream, [&](int step) { ends.emplace_back(step, device_.mark(stream)); });
  device_.wait(stream);
  timeline = {sizes_.value_or(running_sizes_), {{}}};
  for (double before = start; const auto& [step, event] : ends) {
    const double end = start + device_.seconds_between(first, event);
    timeline.threads[0].push_back({step, kernels_[step].work_items, std::exchange(before, end), end, end});
  }
}

Resource GpuExecutor::try_to_record(const Addresses& addresses, std::byte* workspace) {
  if (!may_record_) return nullptr;
  try {
    return device_.record([&](Stream own) { queue_steps(addresses, workspace, own); });
  } catch (const DeviceLost&) {
    throw;
  } catch (const Error& error) {
    may_record_ = false;
    warn(fmt::format("{}; this model's kernels are launched one by one", error.what()));
    return nullptr;
  }
}

void GpuExecutor::run(const Addresses& addresses, std::byte* workspace, Stream stream, Timeline* timeline) {
  if (timeline != nullptr) {
    run_timed(addresses, workspace, stream, *timeline);
    return;
  }
  Digest key;
  const auto add = [&](const void* address) { key = key.then(reinterpret_cast<intptr_t>(address)); };
  std::ranges::for_each(addresses.inputs, add);
  std::ranges::for_each(addresses.outputs, add);
  add(addresses.prepared);
  add(workspace);
  for (const int64_t size : sizes_.value_or(running_sizes_)) key = key.then(size);

  const auto recent = std::ranges::find(recent_, key, &Recent::key);
  if (recent == recent_.end()) {
    if (recent_.size() == most_recordings) recent_.pop_front();
    recent_.push_back({key});
  } else {
    if (!recent->recording) recent->recording = try_to_record(addresses, workspace);
    if (recent->recording) {
      device_.replay(recent->recording, stream);
      return;
    }
  }
  queue_steps(addresses, workspace, stream);
}

void GpuExecutor::report_faults(Stream stream) {
  const std::span<int32_t> seen = seen_faults();
  const auto first = std::ranges::find_if(seen, [](const volatile int32_t& fault) { return fault != 0; });
  if (first == seen.end()) return;
  const int32_t fault = *first;
  device_.wait(stream);  // or a later run would bring it back
  clear_faults(stream);
  require_no_fault(fault, phase_.steps[first - seen.begin()]);
}

}  // namespace strop
