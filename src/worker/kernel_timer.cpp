#include "worker/kernel_timer.h"

#include <cstring>
#include <set>

#include "base/clock.h"
#include "base/numbers.h"
#include "device/choice.h"
#include "worker/values.h"

namespace strop::worker {
namespace {

using Role = Operand::Role;

/// One run of a short kernel says little, so it is repeated for this long. But cache setup takes longer than
/// the kernel does, so the runs are limited too.
constexpr double usual_least_seconds = 3e-4;
constexpr int most_extra_runs = 8;

int64_t bytes_in(const Operand& operand) { return operand.elements * size_of(operand.dtype); }

std::span<std::byte> bytes_at(void* address, const Operand& operand) {
  return {static_cast<std::byte*>(address), static_cast<size_t>(bytes_in(operand))};
}

bool is_tensor_of_group(const Operand& operand) { return operand.role <= Role::result; }

/// The number of the operand that is its result.
int result_of(const Variant& variant) {
  const auto result = std::ranges::find(variant.operands, Role::result, &Operand::role);
  require(result != variant.operands.end(), "a variant has no result");
  return static_cast<int>(result - variant.operands.begin());
}

bool is_cold(const Operand& operand, const Job& job) {
  const bool is_weight = operand.role == Role::weight || operand.role == Role::packed;
  return job.caches == Caches::flushed || (is_weight && job.caches == Caches::cold_weights);
}

/// On huge pages, as a model's weights and workspace are.
Pages pages_for(const Operand& operand) { return Pages(std::max<int64_t>(bytes_in(operand), 1 << 20)); }

/// The launches that prepare, or the others. To the executor, every operand is an output.
Phase phase_of(const Variant& variant, bool prepares) {
  const auto constant = [](int64_t value) { return Formula{{{Formula::Code::constant, value}}}; };
  Phase phase;
  for (const Launch& launch : variant.launches) {
    if (launch.prepares != prepares) continue;
    Step& step = phase.steps.emplace_back(Step{std::make_shared<const LoadedCode>(launch.object),
                                               {},
                                               constant(launch.work_items),
                                               constant(launch.scratch_bytes),
                                               "the kernel"});
    for (const int operand : launch.operands) step.buffers.push_back({Place::Kind::output, operand});
  }
  return phase;
}

std::set<int> operands_in(const Phase& phase) {
  std::set<int> used;
  for (const Step& step : phase.steps) {
    for (const Place& place : step.buffers) used.insert(static_cast<int>(place.index));
  }
  return used;
}

/// Copies the operands that `run` uses from these addresses to the job's device.
std::unique_ptr<GpuTrial> trial_of(const Phase& run, const Variant& variant, std::span<void* const> addresses,
                                   const Job& job) {
  std::vector<std::span<std::byte>> operands(variant.operands.size());
  std::set<int> cold;
  for (const int i : operands_in(run)) {
    operands[i] = bytes_at(addresses[i], variant.operands[i]);
    if (is_cold(variant.operands[i], job)) cold.insert(i);
  }
  return std::make_unique<GpuTrial>(run, device_named(job.device), job.sizes, operands, cold);
}

double gpu_seconds(GpuTrial& trial, const Job& job) {
  constexpr double most_runs = 64;
  const double first = trial.seconds(job.runs);
  const double wanted = std::max(job.least_seconds, usual_least_seconds) / first;
  return wanted <= job.runs ? first : trial.seconds(static_cast<int>(std::ceil(std::min(wanted, most_runs))));
}

}  // namespace

std::byte* KernelTimer::tensor(int number, const Operand& operand) {
  Pages& pages = tensors_[{number, operand.axes}];
  if (pages.size() == 0) {
    pages = pages_for(operand);
    if (operand.role != Role::result) fill_synthetic(pages.data(), operand, number, integer_);
  }
  return pages.data();
}

std::unique_ptr<KernelTimer::Loaded> KernelTimer::load(const Variant& variant, const Job& job) {
  auto loaded = std::make_unique<Loaded>();
  loaded->name = variant.name;
  loaded->run = phase_of(variant, false);
  for (int i = 0; i < length(variant.operands); ++i) {
    const Operand& operand = variant.operands[i];
    void* address = nullptr;
    if (is_tensor_of_group(operand)) {
      address = tensor(i, operand);
    } else if (operand.elements > 0) {
      address = loaded->own.emplace_back(pages_for(operand)).data();
    }
    loaded->operands.push_back(address);
  }
  const int result = result_of(variant);
  const std::span<std::byte> written = bytes_at(loaded->operands[result], variant.operands[result]);
  std::memset(written.data(), 0xFF, written.size());  // or an element that it never writes would pass
  const Phase prepare = phase_of(variant, true);
  Executor(prepare, job.threads).run(job.sizes, {.outputs = loaded->operands}, Team::own);
  if (job.device.empty()) {
    loaded->executor = std::make_unique<Executor>(loaded->run, job.threads);
    loaded->executor->run(job.sizes, {.outputs = loaded->operands}, Team::own);
  } else {
    loaded->on_gpu = trial_of(loaded->run, variant, loaded->operands, job);
    loaded->on_gpu->fetch(result, written);
  }
  loaded->result = in_row_major_order(written.data(), variant.operands[result]);
  return loaded;
}

void KernelTimer::load_reference(const Job& job) {
  if (std::exchange(group_, job.group) != job.group) {
    reference_.reset();
    tensors_.clear();
    integer_ = 1;
  }
  if (reference_ && reference_->name == job.reference.name) return;
  try {
    reference_ = load(job.reference, job);
  } catch (const InputError&) {  // ones suit masks and divisors, but a table may have only one row
    if (std::exchange(integer_, 0) == 0) throw;
    reference_.reset();
    tensors_.clear();
    reference_ = load(job.reference, job);
  }
}

CacheSetup KernelTimer::cache_setup_for(const Loaded& loaded, const Variant& variant, const Job& job) {
  if (job.caches == Caches::as_left) return {};
  if (eviction_buffer_.size() != 2 * job.l2_bytes) {
    eviction_buffer_ = Pages(2 * job.l2_bytes);
    std::memset(eviction_buffer_.data(), 1, eviction_buffer_.size());
  }
  CacheSetup setup{{}, {eviction_buffer_.data(), static_cast<size_t>(eviction_buffer_.size())}, {}};
  for (const int number : operands_in(loaded.run)) {
    const Operand& operand = variant.operands[number];
    const std::span<std::byte> bytes = bytes_at(loaded.operands[number], operand);
    if (is_cold(operand, job)) {
      setup.flushed.push_back(bytes);
    } else if (operand.role == Role::activation) {
      setup.rewritten.push_back(bytes);
    }
  }
  return setup;
}

double KernelTimer::time_turn(const Loaded& loaded, const Variant& variant, const Job& job) {
  if (loaded.on_gpu) return gpu_seconds(*loaded.on_gpu, job);
  const CacheSetup setup = cache_setup_for(loaded, variant, job);
  double seconds = 0;
  int runs = 0;
  while (runs < job.runs || seconds < job.least_seconds ||
         (seconds < usual_least_seconds && runs < most_extra_runs)) {
    set_up_caches(setup, job.threads);
    const Stopwatch watch;
    loaded.executor->run(job.sizes, {.outputs = loaded.operands}, Team::own);
    seconds += watch.elapsed();
    ++runs;
  }
  return seconds / runs;
}

Answer KernelTimer::answer(const Job& job) {
  Answer answer;
  if (job.device.empty()) {
    double& peak = peaks_[{job.lanes, job.threads}];
    if (job.group != group_ || peak == 0) peak = std::max(peak, peak_flops(job.lanes, job.threads));
    answer.peak = peak;
  }
  load_reference(job);
  const std::unique_ptr<Loaded> candidate = load(job.candidate, job);
  const DType dtype = job.candidate.operands[result_of(job.candidate)].dtype;
  answer.agrees = agree(candidate->result, reference_->result, dtype, job.tolerance);
  for (int turn = 0; turn < job.turns && answer.agrees; ++turn) {
    // Each goes first in every other turn, so that a drift in speed favours neither.
    if (turn % 2 == 0) answer.reference.push_back(time_turn(*reference_, job.reference, job));
    answer.candidate.push_back(time_turn(*candidate, job.candidate, job));
    if (turn % 2 == 1) answer.reference.push_back(time_turn(*reference_, job.reference, job));
    if (job.hopeless > 0 && turn > 0 &&
        std::ranges::min(answer.candidate) > job.hopeless * std::ranges::min(answer.reference))
      break;
  }
  return answer;
}

}  // namespace strop::worker
