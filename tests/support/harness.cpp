#include "support/harness.h"

#include <cmath>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "ir/arithmetic.h"
#include "remote/remote_model.h"
#include "support/emulator.h"
#include "support/fenced.h"

namespace strop::test {
namespace {

/// Keeps the tests out of the user's own cache and tuning database, and off their GPU. ./dev test keeps
/// their generated code from run to run.
class OwnCache : public testing::Environment {
 public:
  void SetUp() override {
    const std::filesystem::path own = fresh_folder();
    const std::filesystem::path shared =
        is_set("STROP_TEST_CODE") ? environment("STROP_TEST_CODE") : fresh_folder();
    std::filesystem::create_directories(shared / "cpp");
    std::filesystem::create_directory_symlink(shared / "cpp", own / "code");
    setenv("STROP_CACHE_DIR", own.c_str(), 1);
    setenv("POCL_CACHE_DIR", (shared / "pocl").c_str(), 0);
    for (const char* library : {"STROP_CUDA_DRIVER", "STROP_NVRTC"}) {
      if (!has_real_gpu()) setenv(library, cuda_stand_in().c_str(), 1);
    }
  }
  void TearDown() override { std::filesystem::remove_all(root()); }

  static std::filesystem::path root() {
    return std::filesystem::temp_directory_path() / fmt::format("strop-test-{}", getpid());
  }
};

const testing::Environment* const own_cache = testing::AddGlobalTestEnvironment(new OwnCache);

}  // namespace

Array random_array(Random& random, DType dtype, const std::vector<int64_t>& shape) {
  Array array{dtype, shape, std::vector<Number>(count_of(shape))};
  for (Number& value : array.values) {
    value = is_float(dtype) ? literal(dtype, random.between(-4096, 4096) / 4096.0)->value
                            : Number{.integer = random.between(0, 1)};
  }
  return array;
}

std::vector<Array> random_arrays(Random& random, const Graph& graph, NodeKind kind,
                                 const std::vector<int64_t>& sizes) {
  std::vector<Array> arrays(kind == NodeKind::input ? graph.input_count : graph.weight_count);
  for (const Node& node : graph.nodes) {
    if (node.kind != kind) continue;
    std::vector<int64_t> shape;
    shape.reserve(node.shape.size());
    for (const Sym& size : node.shape)
      shape.push_back(evaluate(size, [&](const Var& variable) { return sizes.at(variable.id); }));
    arrays[node.number] = random_array(random, node.dtype, shape);
  }
  return arrays;
}

Array floats(const std::vector<double>& values) {
  Array array{DType::float32, {length(values)}, {}};
  for (const double value : values) array.values.push_back({.real = static_cast<float>(value)});
  return array;
}

Array integers(const std::vector<int64_t>& values) {
  Array array{DType::int64, {length(values)}, {}};
  for (const int64_t value : values) array.values.push_back({.integer = value});
  return array;
}

Compiled compile_with(const Graph& graph, const std::vector<Array>& weights, const CompileOptions& options) {
  std::deque<Fenced> memory;
  std::vector<const void*> pointers;
  pointers.reserve(weights.size());
  for (const Array& weight : weights)
    pointers.push_back(memory.emplace_back(weight, first_integers(length(weight.shape))).data());
  Compiled compiled = compile(graph, pointers, options);
  if (compiled.target.is_arm() && !can_run(options))
    run_elsewhere(*compiled.program, RemoteModel::of(arm_emulator(), *compiled.program));
  return compiled;
}

std::vector<Array> run(Program& program, const std::vector<Array>& inputs) {
  const Plan& plan = program.plan();
  std::deque<Fenced> memory;
  std::vector<TensorView> views;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool fits = i < plan.inputs.size() && plan.inputs[i].order.size() == inputs[i].shape.size();
    memory.emplace_back(inputs[i], fits ? plan.inputs[i].order : first_integers(length(inputs[i].shape)));
    views.push_back({memory.back().data(), inputs[i].dtype, inputs[i].shape});
  }
  const auto allocate = [&](int number, std::span<const int64_t> shape) {
    return memory.emplace_back(plan.outputs[number].dtype, shape, plan.outputs[number].order).data();
  };
  program.run(views, allocate, Team::own);
  std::vector<Array> outputs;
  for (size_t i = inputs.size(); i < memory.size(); ++i) outputs.push_back(memory[i].contents());
  return outputs;
}

std::vector<std::vector<Array>> run_in_each_way(Program& program, const std::vector<Array>& weights,
                                                const std::vector<Array>& inputs) {
  std::vector<std::vector<Array>> results{run(program, inputs)};
  for (const Edge edge : {Edge::start, Edge::end}) {
    if (!program.elsewhere && program.device_name().empty())
      results.push_back(run_fenced(program.plan(), weights, inputs, edge));
  }
  return results;
}

std::vector<Array> run(std::string_view text, const std::vector<Array>& inputs,
                       const CompileOptions& options) {
  return run(*compile_with(parse_graph(text), {}, options).program, inputs);
}

testing::AssertionResult agree(const std::vector<Array>& got, const std::vector<Array>& expected,
                               double tolerance) {
  if (got.size() != expected.size()) return testing::AssertionFailure() << "the counts of outputs differ";
  for (size_t n = 0; n < got.size(); ++n) {
    if (got[n].dtype != expected[n].dtype || got[n].shape != expected[n].shape) {
      return testing::AssertionFailure()
             << "output " << n << " has shape " << bracketed(got[n].shape) << " or the wrong type";
    }
    double largest = 0;
    for (const Number value : expected[n].values)
      largest = std::isfinite(value.real) ? std::max(largest, std::abs(value.real)) : largest;
    for (size_t i = 0; i < got[n].values.size(); ++i) {
      const auto [a, whole_a] = got[n].values[i];
      const auto [b, whole_b] = expected[n].values[i];
      if (whole_a == whole_b &&
          (a == b || std::abs(a - b) <= tolerance * largest || (std::isnan(a) && std::isnan(b))))
        continue;
      return testing::AssertionFailure()
             << fmt::format("output {}, element {}: {} ({}), not {} ({})", n, i, a, whole_a, b, whole_b);
    }
  }
  return testing::AssertionSuccess();
}

std::vector<std::string> targets() {
  std::vector<std::string> names{"x86-64", "x86-64-v3", "x86-64-v4"};
  std::erase_if(names, [](const std::string& name) { return !runs_here(make_target(name, 1)); });
  names.emplace_back("aarch64");
  return names;
}

bool has_real_gpu() { return is_set("STROP_TEST_GPU"); }
std::string cuda_stand_in() { return installed_file("libcuda_stand_in.so"); }

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

std::string fresh_folder() {
  static int count = 0;
  const std::filesystem::path folder = OwnCache::root() / std::to_string(count++);
  std::filesystem::create_directories(folder);
  return folder;
}

}  // namespace strop::test
