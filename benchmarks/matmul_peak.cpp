// Times generated matmuls against this processor's peak of fused multiply-adds, in alternating turns.

#include "base/clock.h"
#include "driver/compile.h"
#include "ops/ops.h"
#include "worker/processor.h"

namespace {

using namespace strop;

constexpr int threads = 2;
constexpr int turns = 101;

double seconds_of(const std::function<void()>& work) {
  const Stopwatch watch;
  work();
  return watch.elapsed();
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
    const double peak = worker::peak_flops(compiled.target.lanes, threads);
    std::vector<double> times(9);
    for (double& time : times) time = seconds_of(call);
    shares.push_back(rates.emplace_back(2.0 * static_cast<double>(rows * depth * columns) / median(times)) /
                     peak);
  }
  fmt::print("| {} × {} × {} | {:.0f} | {:.0f}% |\n", rows, depth, columns, median(rates) / 1e9,
             100 * median(shares));
}

}  // namespace

int main() {
  try {
    fmt::print("| Rows × depth × columns | GFLOP/s | Share of the peak |\n|---|---|---|\n");
    measure(128, 768, 3072);
    measure(128, 3072, 768);
    measure(1024, 1024, 1024);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
