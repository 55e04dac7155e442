#include "driver/compile_flow.h"

#include <deque>
#include <map>

#include "remote/remote_model.h"

namespace strop {
namespace {

using Orders = std::map<int, std::vector<int>>;  // by register

/// In the flow's order, so that each segment reads a tensor in the layout that an earlier one chose.
void compile_block(const Block& block, std::vector<Graph>& graphs, Orders& orders,
                   const std::function<const Graph&(const Graph&)>& compile_next) {
  for (const Action& action : block.actions) {
    for (const Block& inner : action.blocks) compile_block(inner, graphs, orders, compile_next);
    if (action.kind != Action::Kind::run) continue;
    for (Node& node : graphs[action.program].nodes) {
      if (node.kind == NodeKind::input && length(node.order) != node.rank())
        node.order = orders.at(action.operands[node.number - 1]);  // the first input carries sizes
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
  for (const int id : cut.flow.main.actions.back().operands) compiled.output_orders.push_back(orders[id]);
  compiled.runner = std::make_unique<FlowRunner>(cut.flow, std::move(programs));
  return compiled;
}

}  // namespace

std::vector<const Program*> CompiledFlow::programs() const {
  std::vector<const Program*> all;
  for (const Compiled& segment : segments) all.push_back(segment.program.get());
  return all;
}

CompiledFlow with_other_weights(const CompiledFlow& compiled, std::span<const void* const> weights,
                                const CompileOptions& options) {
  CompiledFlow other{compiled.target, {}, nullptr, compiled.tuning, compiled.output_orders};
  std::vector<Program*> programs;
  for (const Compiled& segment : compiled.segments) {
    other.segments.push_back({static_cast<const Arrangement&>(segment),
                              std::make_unique<Program>(segment.program->plan()), segment.target,
                              segment.graph, segment.tasks, true});
    Program& program = *programs.emplace_back(other.segments.back().program.get());
    program.prepare(weights, options.team);
    if (options.runner) run_elsewhere(program, RemoteModel::of(options.runner, program));
  }
  other.runner = std::make_unique<FlowRunner>(compiled.runner->flow(), std::move(programs));
  other.runner->share_workspace();
  return other;
}

Caller discarding_caller(Team team) {
  const auto outputs = std::make_shared<std::deque<std::string>>();
  return {[outputs](int, Form, DType dtype, std::span<const int64_t> shape) {
            return outputs->emplace_back(bytes_of(dtype, shape), '\0').data();
          },
          team};
}

Rehearsal::Rehearsal(const Draft& draft, std::span<const void* const> weights,
                     std::span<const std::vector<Argument>> calls, const CompileOptions& options, int kept)
    : cut(cut_segments(draft)), visits(cut.graphs.size()), weights_(weights) {
  if (draft.is_static()) {
    for (const std::vector<Argument>& call : calls) {
      std::vector<TensorView>& inputs = visits[0].inputs.emplace_back();
      for (const Argument& argument : call) inputs.push_back(argument.tensors[0]);
      ++visits[0].count;
    }
    return;
  }
  const CompiledFlow compiled = compile_segments(cut, weights, options);
  for (size_t i = 0; i < calls.size(); ++i) {
    try {
      add_visits(compiled, calls[i], kept, options.team);
    } catch (const InputError& error) {  // `within` would turn a WrongAssumption into a plain Error
      if (calls.size() == 1) throw;
      fail<InputError>("calibration batch {}: {}", i, error.what());
    }
  }
}

void Rehearsal::add_visits(const CompiledFlow& compiled, std::span<const Argument> call, int kept,
                           Team team) {
  std::vector<int> counts(visits.size());
  Caller caller = discarding_caller(team);
  caller.observe = [&](int program, std::span<const TensorView> inputs, Timeline&&) {
    Visits& own = visits[program];
    ++own.count;
    if (counts[program]++ >= kept) return;
    std::vector<TensorView>& copies = own.inputs.emplace_back();
    for (const auto& [data, dtype, shape] : inputs) {
      const auto* first = static_cast<const char*>(data);
      const int64_t bytes = data != nullptr ? bytes_of(dtype, shape) : 0;
      copies.push_back({own.bytes.emplace_back(first, first + bytes).data(), dtype,
                        own.shapes.emplace_back(shape.begin(), shape.end())});
    }
  };
  compiled.runner->run(call, caller);
}

std::vector<Sample> Rehearsal::samples() const {
  std::vector<Sample> all;
  for (size_t i = 0; i < visits.size(); ++i) {
    if (visits[i].count > 0)
      all.push_back({&cut.graphs[i], weights_, visits[i].inputs[0], static_cast<double>(visits[i].count)});
  }
  return all;
}

CompiledFlow compile_flow(const Draft& draft, std::span<const void* const> weights,
                          const CompileOptions& options, const TuningRequest* request) {
  if (request == nullptr) {
    Segments cut = cut_segments(draft);
    return compile_segments(cut, weights, options);
  }
  require_measurable(options);
  require_writable(options.database);
  const std::array calls{std::vector(request->example.begin(), request->example.end())};
  Rehearsal rehearsal(draft, weights, calls, options, 1);
  const TuningProgress outcome = tune(rehearsal.samples(), options, request->tuning, request->report);
  CompiledFlow compiled = compile_segments(rehearsal.cut, weights, options);
  compiled.tuning = outcome;
  return compiled;
}

}  // namespace strop
