#include "tune/measure.h"

#include <cmath>
#include <random>

#include "base/error.h"
#include "ir/arithmetic.h"

namespace strop {
namespace {

/// Relative, in the L2 norm. Schedules order their sums differently, and Winograd rounds differently.
constexpr double tolerance = 1e-4;
constexpr double half_tolerance = 1e-2;

bool agree(const std::string& got, const std::string& expected, DType dtype) {
  if (!is_float(dtype)) return got == expected;
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < std::ssize(got) / size_of(dtype); ++i) {
    const double a = read_element(got.data(), dtype, i).real;
    const double b = read_element(expected.data(), dtype, i).real;
    if (std::isfinite(b)) size += b * b;
    if (a != b && !(std::isnan(a) && std::isnan(b))) error += (a - b) * (a - b);
  }
  return error <= std::pow(is_half(dtype) ? half_tolerance : tolerance, 2) * size;
}

}  // namespace

Bench::Bench(const Graph& graph, std::span<const TensorView> examples, Team team)
    : graph_(graph), team_(team), inputs_(examples.begin(), examples.end()), outputs_(graph.outputs.size()) {
  if (examples.empty()) generate_inputs(graph, 1);
}

void Bench::generate_inputs(const Graph& graph, int largest_integer) {
  std::mt19937 random(0);
  std::normal_distribution<double> real;
  std::uniform_int_distribution<int64_t> integer(0, largest_integer);
  inputs_.resize(graph.input_count);
  generated_.assign(graph.input_count, {});
  generated_shapes_.assign(graph.input_count, {});
  for (const Node& node : graph.nodes) {
    if (node.kind != NodeKind::input) continue;
    std::string& bytes = generated_[node.number];
    const int64_t count = hint_of(product(node.shape));
    bytes.resize(count * size_of(node.dtype));
    for (int64_t i = 0; i < count; ++i)
      write_element(bytes.data(), node.dtype, i, {real(random), integer(random)});
    for (const Sym& size : node.shape) generated_shapes_[node.number].push_back(hint_of(size));
    inputs_[node.number] = {bytes.data(), node.dtype, generated_shapes_[node.number]};
  }
}

void Bench::run(Program& program, std::span<double> seconds) {
  const auto allocate = [&](int number, std::span<const int64_t> shape) -> void* {
    const int64_t element = size_of(program.plan().outputs[number].dtype);
    outputs_[number].resize(std::accumulate(shape.begin(), shape.end(), element, std::multiplies()));
    return outputs_[number].data();
  };
  program.run(inputs_, allocate, team_, seconds);
}

void Bench::set_reference(Program& program) {
  try {
    run(program);
  } catch (const InputError&) {
    if (generated_.empty()) throw;
    generate_inputs(graph_, 0);  // zeros and ones suit masks, but a table may have only one row
    run(program);
  }
  reference_ = outputs_;
}

bool Bench::gives_reference(Program& program) {
  for (std::string& output : outputs_) std::ranges::fill(output, '\xFF');  // or an unwritten one would pass
  run(program);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!agree(outputs_[i], reference_[i], program.plan().outputs[i].dtype)) return false;
  }
  return true;
}

std::vector<double> Bench::time_groups(Program& program, int group_count) {
  constexpr int timed_runs = 2;
  const std::vector<Step>& steps = program.plan().run.steps;
  std::vector<double> seconds(steps.size());
  std::vector<double> least(steps.size(), HUGE_VAL);
  run(program);
  for (int i = 0; i < timed_runs; ++i) {
    run(program, seconds);
    for (size_t step = 0; step < steps.size(); ++step) least[step] = std::min(least[step], seconds[step]);
  }
  return seconds_by_group(program.plan().run, least, group_count);
}

}  // namespace strop
