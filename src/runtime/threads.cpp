#include "runtime/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "base/cores.h"
#include "base/error.h"
#include "base/fork.h"

namespace strop {
namespace {

/// Long enough to bridge back-to-back calls from Python; an idle program then uses no CPU.
constexpr std::chrono::microseconds spin_before_sleep{500};

std::atomic<int> callers = 0;  // inside `run_parallel`
std::atomic<int> cores = 0;    // available to the first of them

/// The cores that the callers leave free.
int spare_cores() { return cores.load(std::memory_order_relaxed) - callers.load(std::memory_order_relaxed); }

struct Job {
  void (*work)(void*, int);
  void* state;
  int threads;
};

/// strop's own threads, for one job at a time. Workers are detached and the pool has no destructor, so
/// nothing has to be joined at exit.
class Pool {
 public:
  void run(const Job& job) {
    grow_to(job.threads - 1);
    job_ = &job;
    ++generation_;
    generation_.notify_all();
    job.work(job.state, 0);
    job_ = nullptr;
    spin_until([&] { return inside_ == 0; });
  }

  std::atomic_flag busy;  // a caller has the threads, whether these or OpenMP's

 private:
  void grow_to(int workers) {
    if (workers_ >= workers || !may_grow_) return;
    const Unpinned unpinned;
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::system_error& error) {
      may_grow_ = false;
      warn(fmt::format("cannot start another thread, so calls use {}: {}", workers_ + 1, error.what()));
    }
  }

  void serve(int thread) {
    for (uint32_t seen = 0;;) {
      const auto deadline = std::chrono::steady_clock::now() + spin_before_sleep;
      spin_until([&] {
        return generation_ != seen || is_in_the_way(thread) || std::chrono::steady_clock::now() > deadline;
      });
      generation_.wait(seen);
      seen = generation_;
      ++inside_;  // before the job is read, so that it outlives this use
      if (const Job* job = job_; job != nullptr && thread < job->threads) job->work(job->state, thread);
      --inside_;
    }
  }

  int workers_ = 0;
  bool may_grow_ = true;
  std::atomic<const Job*> job_ = nullptr;
  std::atomic<uint32_t> generation_ = 0;  // counts the jobs
  std::atomic<int> inside_ = 0;           // workers that may be reading `job_`
};

using OpenmpParallel = void (*)(void (*)(void*), void*, unsigned, unsigned);

std::atomic<OpenmpParallel> openmp_parallel = nullptr;
std::atomic<int (*)()> openmp_thread = nullptr;
std::atomic<int (*)()> openmp_team_size = nullptr;
constinit Pool pool;

/// A forked child has none of its parent's threads, so it starts with an empty pool.
void forget_threads() {
  callers = 0;
  cores = 0;
  std::construct_at(&pool);
}
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, forget_threads);

void run_openmp_member(void* argument) {
  const auto* job = static_cast<const Job*>(argument);
  job->work(job->state, openmp_thread.load()());
}

thread_local const HostThreads::Spread* host_pool = nullptr;

/// The host may give the caller any number of the calls, or none.
void run_on_host_pool(const Job& job) {
  const std::thread::id caller = std::this_thread::get_id();
  bool has_caller_run = false;
  std::atomic<int> helpers = 0;
  const auto member = [&] {
    if (std::this_thread::get_id() == caller) {
      if (!std::exchange(has_caller_run, true)) job.work(job.state, 0);
    } else if (const int thread = ++helpers; thread < job.threads) {
      job.work(job.state, thread);
    }
  };
  (*host_pool)(job.threads, std::ref(member));
  member();
}

}  // namespace

HostThreads::HostThreads(Spread spread)
    : spread_(std::move(spread)), outer_(std::exchange(host_pool, &spread_)) {}
HostThreads::~HostThreads() { host_pool = outer_; }

bool is_in_the_way(int thread) {
  return thread > 0 && callers.load(std::memory_order_relaxed) > 1 && thread > spare_cores();
}

void run_parallel(Team team, int threads, void (*work)(void*, int), void* state) {
  if (cores.load(std::memory_order_relaxed) == 0) cores = available_cores();
  struct Count {
    Count() { ++callers; }
    ~Count() { --callers; }
  } const count;
  while (is_in_the_way(threads - 1)) --threads;
  if (threads == 1 || pool.busy.test_and_set()) {
    work(state, 0);
    return;
  }
  struct Release {
    ~Release() { pool.busy.clear(); }
  } const release;
  Job job{work, state, threads};
  // In a forked child, OpenMP would wait for ever for its parent's threads. And for a team of another size
  // it would end threads, and start them again for PyTorch's next operator.
  if (team == Team::openmp && openmp_parallel != nullptr && fork_depth() == 0 &&
      threads == openmp_team_size.load()()) {
    openmp_parallel.load()(run_openmp_member, &job, threads, 0);
  } else if (host_pool != nullptr) {
    run_on_host_pool(job);
  } else {
    pool.run(job);
  }
}

bool borrow_openmp(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return false;
  openmp_thread = reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_thread_num"));
  openmp_team_size = reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_max_threads"));
  if (openmp_thread == nullptr || openmp_team_size == nullptr) return false;
  openmp_parallel = reinterpret_cast<OpenmpParallel>(dlsym(handle, "GOMP_parallel"));
  return openmp_parallel != nullptr;
}

}  // namespace strop
