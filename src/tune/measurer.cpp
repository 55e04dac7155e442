#include "tune/measurer.h"

#include <future>

#include "base/cores.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "codegen/generator.h"
#include "device/choice.h"
#include "kernel/layout.h"

namespace strop {
namespace {

using worker::Operand;

// On a shared machine a turn's ratio is good to about 5%, and so the median of these to 3% and to 1.5%.
constexpr int screening_turns = 5;
constexpr int final_turns = 17;
constexpr double hopeless_ratio = 1.15;

constexpr double seconds_between_reports = 0.25;
constexpr size_t most_objects_in_memory = 4000;

Operand operand_of(const GroupTensor& tensor, std::span<const int64_t> sizes) {
  using Role = GroupTensor::Role;
  if (tensor.role == Role::internal) return {};
  Operand operand{tensor.role == Role::constant ? Operand::Role::weight
                  : tensor.role == Role::read   ? Operand::Role::activation
                                                : Operand::Role::result,
                  tensor.dtype, value_at(product(tensor.home.shape), sizes)};
  const auto step_along = [&](int axis) {
    return value_at(product({tensor.home.shape.begin() + axis + 1, tensor.home.shape.end()}), sizes);
  };
  for (const int axis : tensor.order) {
    const int block = axis == tensor.channels.axis ? std::max(tensor.block, 1) : 1;
    operand.axes.push_back({value_at(tensor.home.shape[axis], sizes) / block, step_along(axis) * block});
  }
  if (tensor.block != 0) operand.axes.push_back({tensor.block, step_along(tensor.channels.axis)});
  return operand;
}

/// What a worker needs to run the kernels. Two that would run alike have the same name.
worker::Variant variant_of(const KernelInstance& instance, const Schedule& schedule,
                           const Generated& generated, CodeCache& cache) {
  const auto& [built, texts] = generated;
  const auto value = [&](const Sym& size) { return value_at(size, instance.sizes); };
  worker::Variant variant;
  // Sums stay near 1, where what follows them does not magnify their rounding.
  const double terms = static_cast<double>(std::max<int64_t>(value(terms_of(instance.group.stages[0])), 1));
  for (const GroupTensor& tensor : laid_out(instance.group, schedule).tensors) {
    Operand& operand = variant.operands.emplace_back(operand_of(tensor, instance.sizes));
    if (operand.role == Operand::Role::weight) operand.scale = 1 / std::sqrt(terms);
  }
  for (const Buffer& buffer : std::span(built.buffers).subspan(variant.operands.size())) {
    variant.operands.push_back(
        {buffer.storage == Storage::packed ? Operand::Role::packed : Operand::Role::temporary, buffer.dtype,
         buffer.storage == Storage::scratch ? 0 : value(buffer.elements)});
  }
  Digest code = digest_of({schedule.layouts.reads, schedule.layouts.writes});
  for (size_t i = 0; i < texts.size(); ++i) {
    const BuiltKernel& kernel = built.kernels[i];
    const std::string object = cache.object_of(texts[i]);
    variant.launches.push_back(
        {object, kernel.arguments, value(kernel.work_items), value(kernel.scratch_bytes), kernel.prepares});
    code = code.then(digest_of(object)).then(value(kernel.work_items));
  }
  variant.name = code.hex();
  return variant;
}

Measurement measurement_in(const worker::Reply& reply) {
  const worker::Answer& answer = reply.answer;
  require(reply.failure != worker::Reply::Failure::device_taken,
          "tuning measures in a process of its own, but {}", reply.message);
  if (reply.failure != worker::Reply::Failure::none) return {Outcome::run_failed, reply.message};
  if (!answer.agrees)
    return {Outcome::wrong_answer, "its result differs from that of the best schedule so far"};
  if (answer.candidate.empty() || answer.candidate.size() != answer.reference.size())
    return {Outcome::run_failed, "the worker sent no times"};
  std::vector<double> ratios;
  for (size_t turn = 0; turn < answer.candidate.size(); ++turn)
    ratios.push_back(answer.candidate[turn] / answer.reference[turn]);
  return {Outcome::timed, "", median(answer.candidate), median(ratios)};
}

/// Ends a thread's search, after another has failed.
struct Stopped {};

}  // namespace

/// Gives up this thread's turn while it lives, so that the other devices' threads go on.
class Measurer::Away {
 public:
  explicit Away(Measurer& measurer) : measurer_(measurer) {
    if (measurer_.is_shared_) measurer_.turn_.unlock();
  }
  Away(const Away&) = delete;
  Away& operator=(const Away&) = delete;
  ~Away() {
    if (measurer_.is_shared_) measurer_.turn_.lock();
  }

 private:
  Measurer& measurer_;
};

Measurer::Measurer(Tuning tuning, Database& database, Report report, std::shared_ptr<Runner> runner)
    : tuning(std::move(tuning)),
      database(database),
      cache(cache_folder() + "/code"),
      remote(std::move(runner)),
      runner_(remote ? remote : std::make_shared<Runner>()),
      report_(std::move(report)) {}

/// The caller's thread only reports, since it is the one that hears of interruptions.
void Measurer::on_each_device(const std::function<void()>& search) {
  const size_t devices = runner_->devices.hellos().size();
  if (devices <= 1) {
    search();
    return;
  }
  const auto take_turns = [&] {
    try {
      const std::lock_guard lock(turn_);
      search();
    } catch (const Stopped&) {
      return;  // whoever stopped it has the cause
    } catch (...) {
      is_stopping_ = true;
      throw;
    }
  };
  is_shared_ = true;
  std::vector<std::future<void>> threads;
  try {
    while (threads.size() < devices) threads.push_back(std::async(std::launch::async, take_turns));
    for (std::future<void>& thread : threads) {
      while (thread.wait_for(std::chrono::duration<double>(seconds_between_reports)) !=
             std::future_status::ready) {
        poll_interrupt();
        const std::lock_guard lock(turn_);
        report();
      }
      thread.get();
    }
  } catch (...) {
    is_stopping_ = true;
    throw;
  }
  is_shared_ = false;
}

void Measurer::pause(double seconds) {
  const Away away(*this);
  for (const double end = now() + seconds; now() < end; poll())
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::min(end - now(), seconds_between_reports)));
}

void Measurer::compile_remotely(const std::vector<std::string>& texts) {
  std::set<std::string> wanted(texts.begin(), texts.end());
  std::erase_if(wanted, [&](const std::string& text) { return cache.has(text); });
  if (wanted.empty()) return;
  const std::vector<std::string> missing(wanted.begin(), wanted.end());
  const std::vector<std::string> objects = runner_->compile(missing, [this] { poll(); });
  for (size_t i = 0; i < objects.size(); ++i) cache.add(missing[i], objects[i]);
}

std::vector<Candidate> Measurer::build(const KernelInstance& instance,
                                       const std::vector<Schedule>& schedules) {
  spent_on("searching");
  if (cache.new_objects() > most_objects_in_memory) cache.forget_new_objects();
  std::vector<Candidate> candidates(schedules.size());
  std::vector<Generated> generated(schedules.size());
  const auto for_each_candidate = [&](const std::function<void(int)>& advance) {
    for_each_on_all_cores(length(schedules), [&](int i) {
      try {
        if (candidates[i].error.empty()) advance(i);
      } catch (const OutOfMemory&) {
        throw;  // no fault of the schedule, and so nothing to record
      } catch (const Error& error) {
        candidates[i].error = error.what();
      }
    });
  };
  {
    const Away away(*this);
    for_each_candidate([&](int i) {
      candidates[i].schedule = schedules[i];
      generated[i] =
          generate(instance.group, schedules[i], instance.setting.target, Preparing::on_the_target);
    });
    std::vector<std::string> texts;
    for (const Generated& each : generated) texts.insert(texts.end(), each.texts.begin(), each.texts.end());
    if (runner_->compiles() && !instance.setting.target.gpu) compile_remotely(texts);
    for_each_candidate(
        [&](int i) { candidates[i].variant = variant_of(instance, schedules[i], generated[i], cache); });
  }
  spent_on("compiling");
  return candidates;
}

double tolerance_of(const Group& group) {
  constexpr double int16_tolerance = 2e-3;  // each is within 1e-3 of floats, under Winograd
  return group.int16_block != 0 ? int16_tolerance : worker::float_tolerance;
}

worker::Job Measurer::job_for(const KernelInstance& instance, Care care) const {
  using worker::Caches;
  const Target& target = instance.setting.target;
  const Caches in_the_model = instance.group.step != in_no_loop ? Caches::as_left
                              : instance.setting.cold_weights   ? Caches::cold_weights
                                                                : Caches::activations;
  const int turns = tuning.repeat > 0 ? tuning.repeat : screening_turns;
  return {.group = instance.key + bracketed(instance.sizes),
          .sizes = instance.sizes,
          .threads = target.gpu ? runner_->host().cores : target.threads,
          .lanes = target.lanes,
          .l2_bytes = target.l2_bytes,
          .caches = tuning.cpu_flush ? Caches::flushed : in_the_model,
          .turns = care == Care::final ? std::max(turns, final_turns) : turns,
          .runs = tuning.number,
          .least_seconds = tuning.min_repeat_ms / 1e3,
          .hopeless = tuning.repeat > 0 || care == Care::final ? 0 : hopeless_ratio,
          .device = device_name_of(target),
          .tolerance = tolerance_of(instance.group)};
}

std::optional<Measurement> Measurer::measure_on(Connection& worker, const worker::Job& job, double& peak) {
  constexpr double grace = 0.02;  // of the budget
  // The time that the user asked to have spent is no sign of a hang.
  const double timeout = tuning.timeout + 4 * job.turns * job.least_seconds;
  const double left = (1 + grace) * tuning.seconds - elapsed();
  if (left <= 0) return std::nullopt;
  try {
    const worker::Reply reply = worker.ask({.job = job}, [this] { poll(); }, std::min(timeout, left));
    peak = reply.answer.peak;
    return measurement_in(reply);
  } catch (const WorkerTimedOut&) {
    if (timeout <= left) throw;
    return std::nullopt;
  }
}

std::optional<Measurement> Measurer::measure(const KernelInstance& instance, const Candidate& reference,
                                             const Candidate& candidate, Care care) {
  poll();
  if (!candidate.error.empty()) return Measurement{Outcome::compile_failed, candidate.error};
  worker::Job job = job_for(instance, care);
  job.reference = reference.variant;
  job.candidate = candidate.variant;
  pause(tuning.cooldown_ms / 1e3);
  std::optional<Measurement> measurement;
  double peak = 0;
  try {
    const Away away(*this);
    runner_->devices.use([&](Connection& worker) { measurement = measure_on(worker, job, peak); },
                         [this] { poll(); });
  } catch (const WorkerTimedOut& error) {
    measurement = {Outcome::timed_out, error.what()};
  } catch (const WorkerFailed& error) {
    measurement = {Outcome::run_failed, error.what()};
  }
  progress.peak = std::max(progress.peak, peak);
  spent_on("timing");
  return measurement;
}

void Measurer::spent_on(const std::string& activity) {
  const double now = elapsed();
  progress.spent[activity] += now - std::exchange(accounted_, now);
}

void Measurer::poll() {
  if (is_stopping_) throw Stopped();
  if (is_shared_) return;
  poll_interrupt();
  if (elapsed() >= reported_ + seconds_between_reports) report();
}

void Measurer::report() {
  progress.elapsed = reported_ = elapsed();
  if (refresh) refresh();
  if (report_) report_(progress);
}

}  // namespace strop
