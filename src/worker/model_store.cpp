#include "worker/model_store.h"

#include <cstring>

#include "base/clock.h"
#include "base/numbers.h"

namespace strop::worker {
namespace {

constexpr size_t most_timed_calls = 100'000;

template <class Things>
auto& numbered(Things& things, int64_t number) {
  require(things.contains(number), "the worker holds nothing with the number {}", number);
  return things.at(number);
}

/// A call's tensors, on cache lines as a program's own are. Outputs keep their memory from call to call.
class Tensors {
 public:
  explicit Tensors(const std::vector<Item>& inputs) {
    for (const auto& [form, tensors] : inputs) {
      std::vector<TensorView>& own = views_.emplace_back();
      require(form != Form::tensor || tensors.size() == 1, "an input has no tensor");
      for (const auto& [dtype, shape, bytes] : tensors) {
        require(bytes.empty() || std::ssize(bytes) == bytes_of(dtype, shape), "an input has the wrong size");
        void* copy = inputs_.emplace_back(heap_.make(DType::uint8, std::array{std::ssize(bytes)})).data;
        std::memcpy(copy, bytes.data(), bytes.size());
        own.push_back({copy, dtype, shape});
        flat.push_back(own.back());
      }
      arguments.push_back({form, own});
    }
  }

  void* allocate(int output, Form form, DType dtype, std::span<const int64_t> shape) {
    if (output >= length(outputs_)) outputs_.resize(output + 1);
    if (form == Form::tensor) outputs_[output].clear();  // an earlier variant may have begun it
    return outputs_[output].emplace_back(heap_.make(dtype, shape)).data;
  }

  void forget_outputs() { outputs_.clear(); }

  std::vector<Item> outputs(const std::vector<Form>& forms) {
    outputs_.resize(forms.size());
    std::vector<Item> items;
    for (size_t i = 0; i < forms.size(); ++i) {
      Item& item = items.emplace_back(Item{forms[i]});
      for (const Held& held : outputs_[i])
        item.tensors.push_back({held.dtype, held.shape, std::string(held.as<char>(), held.bytes())});
    }
    return items;
  }

  std::vector<Argument> arguments;  // for an artifact
  std::vector<TensorView> flat;     // for a program

 private:
  Heap heap_;
  std::vector<Held> inputs_;
  std::deque<std::vector<TensorView>> views_;
  std::vector<std::vector<Held>> outputs_;
};

// Each of these sets `forms` to those of the outputs. It is reused, since the calls are timed.

void run_artifact(Artifact& artifact, Tensors& tensors, std::vector<Form>& forms) {
  State none;  // a runner takes no model that has one
  const int variant = artifact.run(tensors.arguments, {std::bind_front(&Tensors::allocate, &tensors)}, none);
  forms = artifact.flow(variant).outputs;
}

void run_program(Program& program, Tensors& tensors, std::vector<Form>& forms, Timeline* timeline) {
  const std::vector<Port>& ports = program.plan().outputs;
  const auto allocate = [&](int output, std::span<const int64_t> shape) {
    return tensors.allocate(output, Form::tensor, ports[output].dtype, shape);
  };
  program.run(tensors.flat, allocate, Team::own, timeline);
  forms.assign(ports.size(), Form::tensor);
}

}  // namespace

void ModelStore::drop(int64_t number) {
  blocks_.erase(number);
  models_.erase(number);
}

void ModelStore::upload(const Upload& upload) {
  const auto& [number, total, offset, bytes] = upload;
  require(total < addressable_bytes && offset >= 0 && offset <= total && std::ssize(bytes) <= total - offset,
          "a piece lies outside its block");
  if (offset == 0) blocks_[number] = std::make_shared<Pages>(total);
  const Pages& block = *numbered(blocks_, number);
  require(block.size() == total, "a block has changed its size");
  std::ranges::copy(bytes, reinterpret_cast<char*>(block.data()) + offset);
}

void ModelStore::install(Install install) {
  Model model{numbered(blocks_, install.block)};
  const std::byte* bytes = model.block->data();
  if (install.plan) install.plan->plan.device = install.device;
  if (!install.plan) {
    model.artifact = std::make_unique<Artifact>(
        std::string_view(reinterpret_cast<const char*>(bytes), model.block->size()), install.threads);
  } else if (!install.weights) {
    model.program = std::make_unique<Program>(loaded(*std::move(install.plan)), bytes);
  } else {
    std::vector<const void*> weights;
    for (const int64_t offset : *install.weights) weights.push_back(bytes + offset);
    model.program = std::make_unique<Program>(loaded(*std::move(install.plan)));
    model.program->prepare(weights, Team::own);
  }
  models_.insert_or_assign(install.model, std::move(model));
}

Result ModelStore::call(Call call) {
  Model& model = numbered(models_, call.model);
  if (call.inputs) model.inputs = *std::move(call.inputs);
  Tensors tensors(model.inputs);
  Result result;
  std::vector<Form> forms;
  const auto run_once = [&] {
    tensors.forget_outputs();
    if (model.artifact) {
      run_artifact(*model.artifact, tensors, forms);
    } else {
      run_program(*model.program, tensors, forms, call.gives_timeline ? &result.timeline : nullptr);
    }
  };
  if (call.gives_timeline) run_once();  // the threads have fallen asleep since the last request
  const Stopwatch all;
  do {
    const Stopwatch one;
    run_once();
    result.seconds.push_back(one.elapsed());
  } while (all.elapsed() < call.seconds && result.seconds.size() < most_timed_calls);
  if (call.gives_outputs) result.outputs = tensors.outputs(forms);
  return result;
}

}  // namespace strop::worker
