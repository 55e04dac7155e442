#include "driver/compile_flow.h"

#include <deque>
#include <map>

#include "passes/cut_segments.h"

namespace strop {
namespace {

/// Calibration keeps this many of the visits that one call pays to a segment, as in a loop.
constexpr int most_calibrated_visits = 32;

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

/// Gives the graphs' inputs their layouts on the way.
CompiledFlow compile_segments(Segments& cut, std::span<const void* const> weights,
                              const CompileOptions& options) {
  CompiledFlow compiled{target_of(options), {}, nullptr, std::nullopt};
  Orders orders;
  std::vector<Program*> programs;
  compile_block(cut.flow.main, cut.graphs, orders, [&](const Graph& graph) -> const Graph& {
    const Compiled& segment = compiled.segments.emplace_back(compile(graph, weights, options));
    programs.push_back(segment.program.get());
    return segment.graph;
  });
  compiled.runner = std::make_unique<FlowRunner>(cut.flow, std::move(programs));
  return compiled;
}

/// What one segment met in some calls.
struct Visits {
  std::deque<std::string> bytes;
  std::deque<std::vector<int64_t>> shapes;
  std::vector<std::vector<TensorView>> inputs;  ///< of the visits that were kept, in `bytes` and `shapes`
  int count = 0;                                ///< of all visits
};

/// Runs one call, and copies the inputs of each segment's first `kept` visits.
void add_visits(std::vector<Visits>& all, const CompiledFlow& compiled, std::span<const Argument> call,
                int kept, Team team) {
  all.resize(compiled.segments.size());
  std::vector<int> counts(all.size());
  Caller caller = discarding_caller(team);
  caller.observe = [&](int program, std::span<const TensorView> inputs, Timeline&&) {
    Visits& visits = all[program];
    ++visits.count;
    if (counts[program]++ >= kept) return;
    std::vector<TensorView>& copies = visits.inputs.emplace_back();
    for (const auto& [data, dtype, shape] : inputs) {
      const auto* first = static_cast<const char*>(data);
      copies.push_back({visits.bytes.emplace_back(first, first + bytes_of(dtype, shape)).data(), dtype,
                        visits.shapes.emplace_back(shape.begin(), shape.end())});
    }
  };
  compiled.runner->run(call, caller);
}

}  // namespace

Caller discarding_caller(Team team) {
  const auto outputs = std::make_shared<std::deque<std::string>>();
  return {[outputs](int, Form, DType dtype, std::span<const int64_t> shape) {
            return outputs->emplace_back(bytes_of(dtype, shape), '\0').data();
          },
          team};
}

CompiledFlow compile_flow(const Draft& draft, std::span<const void* const> weights,
                          const CompileOptions& options, const TuningRequest* request) {
  Segments cut = cut_segments(draft);
  if (request == nullptr) return compile_segments(cut, weights, options);
  require_measurable(options);
  require_writable(options.database);
  std::vector<Visits> visits;
  add_visits(visits, compile_segments(cut, weights, options), request->example, 1, options.team);
  std::vector<Sample> samples;
  for (size_t i = 0; i < visits.size(); ++i) {
    if (visits[i].count > 0)
      samples.push_back({&cut.graphs[i], weights, visits[i].inputs[0], static_cast<double>(visits[i].count)});
  }
  const TuningProgress outcome = tune(samples, options, request->tuning, request->report);
  CompiledFlow compiled = compile_segments(cut, weights, options);
  compiled.tuning = outcome;
  return compiled;
}

Calibration calibrate_flow(const Draft& draft, std::span<const void* const> weights,
                           std::span<const std::vector<Argument>> calls, CompileOptions options,
                           double tolerance) {
  options = for_this_machine(options);
  options.lowering = {};
  Segments cut = cut_segments(draft);
  std::vector<Visits> visits;
  {
    const CompiledFlow compiled = compile_segments(cut, weights, options);
    for (size_t i = 0; i < calls.size(); ++i) {
      try {
        add_visits(visits, compiled, calls[i], most_calibrated_visits, options.team);
      } catch (const InputError& error) {  // `within` would turn a WrongAssumption into a plain Error
        fail<InputError>("calibration batch {}: {}", i, error.what());
      }
    }
  }
  Calibration calibration{tolerance};
  for (size_t i = 0; i < visits.size(); ++i) {
    if (visits[i].count > 0) calibrate(calibration, cut.graphs[i], weights, visits[i].inputs, options);
  }
  return calibration;
}

}  // namespace strop
