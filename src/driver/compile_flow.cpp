#include "driver/compile_flow.h"

#include <chrono>
#include <deque>
#include <map>

#include "passes/cut_segments.h"

namespace strop {
namespace {

/// A segment with less of the time than this is left as it is.
constexpr double least_tuned_share = 0.03;

using Orders = std::map<int, std::vector<int>>;  // by register

/// In the flow's order, so that each segment reads a tensor in the layout that an earlier one chose.
void compile_block(const Block& block, std::vector<Graph>& graphs, Orders& orders,
                   const std::function<const Graph&(const Graph&)>& compile_next) {
  for (const Action& action : block.actions) {
    for (const Block& inner : action.blocks) compile_block(inner, graphs, orders, compile_next);
    if (action.kind != Action::Kind::run) continue;
    for (Node& node : graphs[action.program].nodes) {
      if (node.kind == NodeKind::input && length(node.order) != node.rank())
        node.order = orders.at(action.operands[node.number - 1]);
    }
    const Graph& compiled = compile_next(graphs[action.program]);
    for (size_t i = 0; i < action.results.size(); ++i) orders[action.results[i]] = compiled.outputs[i].order;
  }
}

std::unique_ptr<FlowRunner> runner_of(const Flow& flow, const std::vector<Compiled>& segments) {
  std::vector<Program*> programs;
  programs.reserve(segments.size());
  for (const Compiled& segment : segments) programs.push_back(segment.program.get());
  return std::make_unique<FlowRunner>(flow, std::move(programs));
}

/// What one segment met in a call: its first inputs, and its time in all.
struct Sample {
  std::deque<std::string> bytes;
  std::deque<std::vector<int64_t>> shapes;
  std::vector<TensorView> inputs;
  double seconds = 0;
};

std::vector<Sample> samples_of(CompiledFlow& compiled, std::span<const Argument> example, Team team) {
  std::vector<Sample> samples(compiled.segments.size());
  std::deque<std::string> outputs;
  Caller caller{[&](int, Form, DType dtype, std::span<const int64_t> shape) {
                  return outputs.emplace_back(bytes_of(dtype, shape), '\0').data();
                },
                team};
  compiled.runner->run(example, caller);  // so that no time goes to first touches of memory
  caller.observe = [&](int program, std::span<const TensorView> inputs, const std::vector<double>& seconds) {
    Sample& sample = samples[program];
    sample.seconds = std::accumulate(seconds.begin(), seconds.end(), sample.seconds);
    for (const auto& [data, dtype, shape] : inputs.subspan(sample.inputs.size())) {
      const auto* first = static_cast<const char*>(data);
      sample.inputs.push_back({sample.bytes.emplace_back(first, first + bytes_of(dtype, shape)).data(), dtype,
                               sample.shapes.emplace_back(shape.begin(), shape.end())});
    }
  };
  compiled.runner->run(example, caller);
  return samples;
}

TuningProgress operator+(TuningProgress sum, const TuningProgress& part) {
  sum.candidates += part.candidates;
  sum.rejected += part.rejected;
  sum.before += part.before;
  sum.after += part.after;
  return sum;
}

void tune_segments(CompiledFlow& compiled, const Segments& cut, std::span<const void* const> weights,
                   const CompileOptions& options, std::span<const Argument> example) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const std::vector<Sample> samples = samples_of(compiled, example, options.team);
  const auto seconds_of = [&](const std::vector<int>& programs) {
    return std::accumulate(programs.begin(), programs.end(), 0.0,
                           [&](double sum, int program) { return sum + samples[program].seconds; });
  };
  std::vector<int> waiting = first_integers(length(samples));
  std::erase_if(waiting, [&, all = seconds_of(waiting)](int program) {
    return samples[program].seconds <= least_tuned_share * all;
  });
  TuningProgress total;
  const auto report = [&](TuningProgress progress, bool done) {
    progress.elapsed = elapsed();
    progress.done = done;
    if (options.report) options.report(progress);
    return progress;
  };
  for (; !waiting.empty() && elapsed() < options.tune_seconds; waiting.pop_back()) {
    const int program = waiting.back();
    CompileOptions own = options;
    own.tune_seconds = (options.tune_seconds - elapsed()) * samples[program].seconds / seconds_of(waiting);
    own.examples = samples[program].inputs;
    own.report = [&](const TuningProgress& progress) { report(total + progress, false); };
    compiled.segments[program] = {};  // first, so that its weights are not held twice
    compiled.segments[program] = compile(cut.graphs[program], weights, own);
    total = total + compiled.segments[program].tuning.value_or(TuningProgress());
  }
  compiled.runner = runner_of(cut.flow, compiled.segments);
  compiled.tuning = report(total, true);
}

}  // namespace

CompiledFlow compile_flow(const Draft& draft, std::span<const void* const> weights,
                          const CompileOptions& options, std::span<const Argument> example) {
  Segments cut = cut_segments(draft);
  CompiledFlow compiled{runnable_target(options.target, options.threads), {}, nullptr, std::nullopt};
  CompileOptions untuned = options;
  untuned.tune_seconds = 0;
  if (options.tune_seconds > 0) open_for_tuning(options, compiled.target);
  Orders orders;
  compile_block(cut.flow.main, cut.graphs, orders, [&](const Graph& graph) -> const Graph& {
    return compiled.segments.emplace_back(compile(graph, weights, untuned)).graph;
  });
  compiled.runner = runner_of(cut.flow, compiled.segments);
  if (options.tune_seconds > 0) tune_segments(compiled, cut, weights, options, example);
  return compiled;
}

}  // namespace strop
