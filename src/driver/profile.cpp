#include "driver/profile.h"

#include "base/text.h"
#include "kernel/layout.h"

namespace strop {
namespace {

using Sizes = std::span<const int64_t>;

const std::vector<Step>& steps_of(const Recording::Run& run) {
  return run.program->program->plan().run.steps;
}

/// "NHWC", "NCHW16c", "row-major", or the axes from the outermost.
std::string layout_of(const GroupTensor& tensor) {
  constexpr std::array<std::string_view, 3> images{"NCW", "NCHW", "NCDHW"};
  const int rank = length(tensor.shape);
  if (tensor.channels.axis == 1 && rank >= 3 && rank < 3 + length(images)) {
    const auto letter = [&](int axis) { return images.at(rank - 3)[axis]; };
    return join(tensor.order, letter, "") + (tensor.block != 0 ? fmt::format("{}c", tensor.block) : "");
  }
  std::vector<int> order = tensor.order;
  std::erase_if(order, [&](int axis) { return tensor.shape[axis] == 1; });
  return (std::ranges::is_sorted(order) ? "row-major" : "axes " + bracketed(tensor.order)) +
         (tensor.block != 0 ? fmt::format(" in blocks of {}", tensor.block) : "");
}

/// Of the largest tensor that it reads, and of its result if that differs.
std::string layouts_in(const Group& group, Sizes sizes) {
  const auto bulk = [&](const GroupTensor& tensor) {
    return tensor.role == GroupTensor::Role::read ? value_at(product(tensor.shape), sizes) : 0;
  };
  const GroupTensor& source = *std::ranges::max_element(group.tensors, {}, bulk);
  const std::string result = layout_of(group.tensors[group.result()]);
  return bulk(source) == 0 || layout_of(source) == result ? result : layout_of(source) + " to " + result;
}

std::string algorithm_of(const Schedule& schedule) {
  if (const auto* winograd = schedule.find<WinogradSchedule>())
    return fmt::format("winograd F({},3)", winograd->winograd_tile);
  return std::string(algorithm_name(schedule));
}

GroupWork one_run_of(const Group& group, const Choice& choice, Sizes sizes) {
  const auto variant = choice.by_range.find(range_at(group, sizes));
  const Schedule& schedule = variant != choice.by_range.end() ? variant->second : choice.schedule;
  const Workload work = workload_of(group, sizes);
  const std::vector<PipelinePart> parts =
      group.parts.empty() ? std::vector<PipelinePart>{{group, schedule}} : group.parts;
  double executed = 0;
  for (const PipelinePart& part : parts)
    executed += executed_operations(workload_of(part.group, sizes), part.schedule);
  return {.runs = 1,
          .operations = work.operations,
          .executed = executed,
          .traffic = traffic_of(group, schedule, sizes),
          .kind = kind_of(group, work),
          .schedule = schedule_text(group, {schedule}),
          .algorithm = join(
              parts, [](const PipelinePart& part) { return algorithm_of(part.schedule); }, " + "),
          .layout = layouts_in(laid_out(group, schedule), sizes)};
}

void add(GroupWork& total, const GroupWork& one, int64_t times) {
  if (total.runs == 0) {
    total.kind = one.kind;
    total.schedule = one.schedule;
    total.algorithm = one.algorithm;
    total.layout = one.layout;
  }
  total.runs += times;
  total.operations += one.operations * static_cast<double>(times);
  total.executed += one.executed * static_cast<double>(times);
  total.traffic.weights += one.traffic.weights * times;
  total.traffic.activations += one.traffic.activations * times;
}

/// By group. A step that had no work items, as for an empty tensor or another range of sizes, did not run.
std::vector<int64_t> runs_in(const Recording::Run& run) {
  const std::vector<Step>& steps = steps_of(run);
  std::vector<int64_t> visits(steps.size());
  for (const Timeline::Span& span : run.timeline.threads[0]) ++visits[span.step];
  std::vector<int64_t> runs(run.program->groups.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].work_items.evaluate(run.timeline.sizes) > 0) runs[steps[i].group] = visits[i];
  }
  return runs;
}

}  // namespace

Recording record(const CompiledFlow& compiled, std::span<const Argument> arguments, Caller caller) {
  std::vector<int> starts{0};
  for (const Compiled& segment : compiled.segments) starts.push_back(starts.back() + length(segment.groups));
  Recording recording{starts.back(), {}};
  caller.observe = [&](int program, std::span<const TensorView>, Timeline&& timeline) {
    recording.runs.push_back({&compiled.segments[program], starts[program], std::move(timeline)});
  };
  compiled.runner->run(arguments, caller);
  return recording;
}

std::vector<double> seconds_by_group(const Recording& recording) {
  std::vector<double> sums(recording.groups);
  for (const Recording::Run& run : recording.runs) {
    const std::vector<Step>& steps = steps_of(run);
    const std::vector<double> seconds = seconds_by_step(run.timeline, length(steps));
    for (size_t i = 0; i < steps.size(); ++i) sums[run.first_group + steps[i].group] += seconds[i];
  }
  return sums;
}

std::vector<GroupWork> work_by_group(const Recording& recording) {
  std::vector<GroupWork> totals(recording.groups);
  std::map<std::pair<int, std::vector<int64_t>>, GroupWork> known;  // a loop's body runs many times alike
  for (const Recording::Run& run : recording.runs) {
    std::vector<int64_t> sizes = run.timeline.sizes;
    for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);  // no input gives the step of a loop
    const std::vector<int64_t> runs = runs_in(run);
    for (int i = 0; i < length(runs); ++i) {
      if (runs[i] == 0) continue;
      const auto [entry, is_new] = known.try_emplace({run.first_group + i, sizes});
      if (is_new) entry->second = one_run_of(run.program->groups[i], run.program->choices[i], sizes);
      add(totals[run.first_group + i], entry->second, runs[i]);
    }
  }
  return totals;
}

std::vector<Event> events_in(const Recording& recording, size_t most) {
  std::vector<Event> events;
  for (const Recording::Run& run : recording.runs) {
    const auto& threads = run.timeline.threads;
    for (size_t i = 0; i < threads[0].size(); ++i) {
      for (int thread = 0; thread < length(threads); ++thread) {
        if (threads[thread].empty() || threads[thread][i].work_items == 0) continue;
        if (events.size() == most) return events;
        const Timeline::Span& span = threads[thread][i];
        events.push_back({run.first_group + steps_of(run)[span.step].group, thread, span.start,
                          span.worked - span.start, span.work_items});
      }
    }
  }
  return events;
}

}  // namespace strop
