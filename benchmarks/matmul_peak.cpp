// Times generated matmuls against this processor's peak of fused multiply-adds, in alternating turns.

#include <chrono>
#include <thread>

#include "driver/compile.h"
#include "ops/ops.h"

namespace {

using namespace strop;

constexpr int threads = 2;
constexpr int turns = 101;
constexpr int chains = 12;  // enough independent sums to fill both pipes
constexpr int steps = 4'000'000;

/// In assembly, so that the sums stay in registers whatever the compiler's settings.
void multiply_add(bool wide) {
  int remaining = steps;
  asm volatile(
      "vzeroall\n"
      "test %1, %1; jz 2f\n"
      "1: .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11; vfmadd231ps %%zmm15, %%zmm15, %%zmm\\n; .endr\n"
      "dec %0; jnz 1b; jmp 3f\n"
      "2: .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11; vfmadd231ps %%ymm15, %%ymm15, %%ymm\\n; .endr\n"
      "dec %0; jnz 2b\n"
      "3: vzeroupper"
      : "+r"(remaining)
      : "r"(wide)
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double peak_flops(const Target& target) {
  const auto loop = [&] { multiply_add(target.lanes == 16); };
  std::array<double, threads> seconds{};
  std::thread other([&] { seconds[1] = seconds_of(loop); });
  seconds[0] = seconds_of(loop);
  other.join();
  return 2.0 * target.lanes * chains * steps * (1 / seconds[0] + 1 / seconds[1]);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(int64_t rows, int64_t depth, int64_t columns) {
  Graph graph;
  const ops::Value x{&graph, graph.add_input("x", DType::float32, {rows, depth}, {0, 1})};
  const ops::Value weight{&graph, graph.add_weight("w", DType::float32, {depth, columns})};
  graph.outputs = {{"y", ops::matmul(x, weight).id, {0, 1}}};
  const std::vector<float> weights(depth * columns, 0.5F);
  const std::vector<float> input(rows * depth, 0.25F);
  const Pages output(rows * columns * size_of(DType::float32));
  CompileOptions options;
  options.threads = threads;
  const Compiled compiled = compile(graph, std::array<const void*, 1>{weights.data()}, options);
  require(compiled.target.has_fma, "this processor has no fused multiply-add");

  const std::array shape{rows, depth};
  const std::array views{TensorView{input.data(), DType::float32, shape}};
  const auto call = [&] {
    compiled.program->run(views, [&](int, std::span<const int64_t>) { return output.data(); }, Team::own);
  };
  std::vector<double> rates;
  std::vector<double> shares;
  for (int turn = 0; turn < turns; ++turn) {
    const double peak = peak_flops(compiled.target);
    std::vector<double> times(9);
    for (double& time : times) time = seconds_of(call);
    shares.push_back(rates.emplace_back(2.0 * static_cast<double>(rows * depth * columns) / median(times)) /
                     peak);
  }
  fmt::print("{} x {} x {}: {:.0f} GFLOP/s, {:.1f}% of the peak\n", rows, depth, columns, median(rates) / 1e9,
             100 * median(shares));
}

}  // namespace

int main() {
  try {
    fmt::print("untuned float32 matmuls on {} threads of {}\n", threads, processor_name());
    measure(128, 768, 3072);
    measure(128, 3072, 768);
    measure(1024, 1024, 1024);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
