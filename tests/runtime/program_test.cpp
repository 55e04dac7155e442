#include <sys/resource.h>
#include <sys/wait.h>

#include <future>

#include "support/sketch.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

#ifdef __clang__
#if __has_feature(address_sanitizer)
#define HAS_ASAN
#endif
#endif

// Counts every allocation in this test program.
#ifdef HAS_ASAN
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t /*size*/) { ++allocations; }
#else
// Not inlined, or the compiler sees `free` paired with `new`.
[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
#endif

namespace strop::test {
namespace {

using namespace ops;

class Running : public testing::Test {
 protected:
  Running() {
    const Value x = sketch.input({sketch.graph.add_size("rows", 1, 4096, 64), 24});
    const Value hidden = layer_norm(matmul(x, sketch.weight({24, 40})), -1, {}, {}, 0.1);
    CompileOptions options;
    options.threads = 3;
    compiled = sketch.compile(matmul(hidden, sketch.weight({40, 24})), options);
  }

  Sketch sketch;
  Compiled compiled;
};

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

TEST_F(Running, ALaterCallAllocatesNothing) {
  std::vector<float> input(size_t{2000} * 24, 1);
  std::vector<float> output(input.size());
  const AllocateOutput allocate = [&](int, std::span<const int64_t>) { return output.data(); };
  const auto call = [&](int64_t rows) {
    const std::array<int64_t, 2> shape{rows, 24};
    compiled.program->run(std::array{TensorView{input.data(), DType::float32, shape}}, allocate, Team::own);
  };
  const int64_t at_first = allocations;
  call(2000);
  usleep(200'000);  // a call does not wait for new threads, and AddressSanitizer allocates as each starts
  const int64_t before = allocations;
  const int64_t faults = page_faults();
  for (int i = 0; i < 50; ++i) call(i % 2 == 0 ? 2000 : 7);
  EXPECT_EQ(allocations - before, 0);
  EXPECT_LT(page_faults() - faults, 50) << "fresh pages would fault on every call";
  EXPECT_GT(before, at_first) << "the counter sees nothing";
}

TEST_F(Running, ManyCallersWithChangingSizesGetTheirOwnResults) {
  const auto calls = [&](int caller) {
    for (int i = 0; i < 5; ++i) EXPECT_TRUE(sketch.is_right(compiled, {1 + (caller * 7 + i * 5) % 30}));
  };
  std::vector<std::future<void>> callers;
  callers.reserve(6);
  for (int caller = 0; caller < 6; ++caller) callers.push_back(std::async(std::launch::async, calls, caller));
  for (std::future<void>& caller : callers) caller.get();
}

TEST_F(Running, AForkedChildRuns) {
  ASSERT_TRUE(sketch.is_right(compiled, {64}));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(sketch.is_right(compiled, {64}) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Running, WrongInputsAreNamedAndLeaveItUsable) {
  Random random(0);
  const auto calling = [&](DType dtype, const std::vector<int64_t>& shape) {
    return [this, x = random_array(random, dtype, shape)] { run(*compiled.program, {x}); };
  };
  EXPECT_THAT(calling(DType::float32, {2, 25}),
              fails_with<InputError>("input 'x' has shape [2, 25], but the model takes [rows, 24]"));
  EXPECT_THAT(calling(DType::float32, {24}), fails_with<InputError>("has shape [24]"));
  EXPECT_THAT(calling(DType::float32, {0, 24}), fails_with<InputError>("with rows from 1 to 4096"));
  EXPECT_THAT(calling(DType::int64, {2, 24}),
              fails_with<InputError>("has type int64, but the model takes float32"));
  EXPECT_THAT([&] { run(*compiled.program, {}); }, fails_with<InputError>("takes 1 inputs (x), but got 0"));
  EXPECT_TRUE(sketch.is_right(compiled, {3}));
}

}  // namespace
}  // namespace strop::test
