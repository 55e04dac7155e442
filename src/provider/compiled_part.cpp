#include "provider/compiled_part.h"

#include <malloc.h>

#include "driver/example_call.h"
#include "import/onnx/interface.h"

namespace strop::provider {
namespace {

template <class Declarations>
std::vector<size_t> positions_among(const std::vector<Ort::ConstValueInfo>& values, const Declarations& own) {
  std::map<std::string, size_t> by_name;
  for (size_t i = 0; i < values.size(); ++i) by_name[values[i].GetName()] = i;
  std::vector<size_t> positions;
  for (const onnx::Declaration& declared : own) {
    require(by_name.contains(declared.name), "ONNX Runtime does not pass '{}'", declared.name);
    positions.push_back(by_name[declared.name]);
  }
  return positions;
}

bool overlaps(const void* data, int64_t bytes, const TensorView& other) {
  const auto first = reinterpret_cast<uintptr_t>(data);
  const auto second = reinterpret_cast<uintptr_t>(other.data);
  return first < second + bytes_of(other.dtype, other.shape) && second < first + bytes;
}

/// ONNX Runtime's threads spin between its operators, so strop's own would have to fight them for the cores.
void run_on_pool(const Ort::KernelContext& context, int count, const std::function<void()>& job) {
  const auto call = [](void* own, size_t /*number*/) {
    (**static_cast<const std::function<void()>**>(own))();
  };
  const std::function<void()>* address = &job;
  context.ParallelFor(call, count, 0, static_cast<void*>(&address));
}

}  // namespace

CompiledPart::CompiledPart(Ort::ConstGraph graph, const Part& part, Complain complain)
    : model_(graph, part),
      bytes_(model_.bytes(PartModel::Shapes::inferred)),
      source_(onnx::Source::from_bytes(bytes_, {}, model_.paths())),
      complain_(std::move(complain)) {}

void CompiledPart::import() {
  while_unchanged(source_->files().all(), [&] { source_->import(); });
}

void CompiledPart::compile(const Options& options) {
  threads_ = options.compile.threads;
  session_ = std::make_unique<Session>(source_, options.compile);
  if (options.tuning_seconds > 0 && source_->inputs().are_settled(source_->demands()))
    session_->prepare(ExampleCall(onnx::interface_of(*source_)).arguments,
                      Tuning{.seconds = options.tuning_seconds});
  session_->prepare({});
}

void CompiledPart::bind(Ort::ConstNode fused) {
  inputs_ = positions_among(fused.GetInputs(), source_->inputs().all());
  outputs_ = positions_among(fused.GetOutputs(), source_->model().graph.outputs);
}

void CompiledPart::run(const Ort::KernelContext& context) {
  // By now ONNX Runtime has freed its own weights, which the C library would keep.
  if (!has_run_.test_and_set() && !model_.paths().empty()) malloc_trim(0);
  if (const std::shared_ptr<Ort::Session> session = fallback_) {
    run_in_onnxruntime(*session, context);
    return;
  }
  try {
    run_compiled(context);
  } catch (const Error& refusal) {
    const std::shared_ptr<Ort::Session> session = new_session();
    run_in_onnxruntime(*session, context);  // which throws its own error if the call is bad
    fallback_ = session;
    complain_(refusal.what());
  }
}

void CompiledPart::run_compiled(const Ort::KernelContext& context) {
  std::vector<std::vector<int64_t>> shapes(inputs_.size());
  std::vector<TensorView> views(inputs_.size());
  std::vector<Argument> arguments(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Ort::ConstValue input = context.GetInput(inputs_[i]);
    shapes[i] = input.GetTensorTypeAndShapeInfo().GetShape();
    views[i] = {input.GetTensorRawData(), source_->inputs().all()[i].dtype, shapes[i]};
    arguments[i] = {Form::tensor, {&views[i], 1}};
  }
  // An output may be bound to the memory of an input that kernels have yet to read.
  std::map<void*, std::vector<std::byte>> late;
  const auto allocate = [&](int output, Form /*form*/, DType dtype, std::span<const int64_t> shape) -> void* {
    void* data = context.GetOutput(outputs_[output], shape.data(), shape.size()).GetTensorMutableRawData();
    const int64_t bytes = bytes_of(dtype, shape);
    if (std::ranges::none_of(views, [&](const TensorView& x) { return overlaps(data, bytes, x); }))
      return data;
    late[data].resize(bytes);
    return late[data].data();
  };
  const HostThreads threads(
      [&](int count, const std::function<void()>& job) { run_on_pool(context, count, job); });
  session_->run(arguments, {std::ref(allocate)});
  for (const auto& [data, bytes] : late) std::ranges::copy(bytes, static_cast<std::byte*>(data));
}

std::shared_ptr<Ort::Session> CompiledPart::new_session() const {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads_).AddConfigEntry("session.intra_op.allow_spinning", "0");
  for (const auto& [location, bytes] : source_->files().by_location()) {
    options.AddExternalInitializersFromFilesInMemory({location}, {const_cast<char*>(bytes.data())},
                                                     {bytes.size()});
  }
  const std::string model = model_.bytes(PartModel::Shapes::open);
  std::shared_ptr<Ort::Session> session;
  const Ort::Env shared;  // the process has only one, which the outer session keeps alive
  while_unchanged(source_->files().all(), [&] {
    session = std::make_shared<Ort::Session>(shared, model.data(), model.size(), options);
  });
  return session;
}

void CompiledPart::run_in_onnxruntime(Ort::Session& session, const Ort::KernelContext& context) const {
  std::vector<const char*> input_names;
  std::vector<const OrtValue*> inputs;
  for (const onnx::Declaration& input : source_->inputs().all()) {
    input_names.push_back(input.name.c_str());
    inputs.push_back(context.GetInput(inputs_[inputs.size()]));
  }
  std::vector<const char*> output_names;
  for (const onnx::Declaration& output : source_->model().graph.outputs)
    output_names.push_back(output.name.c_str());
  std::vector<OrtValue*> made(outputs_.size());
  Ort::ThrowOnError(Ort::GetApi().Run(session, nullptr, input_names.data(), inputs.data(), inputs.size(),
                                      output_names.data(), made.size(), made.data()));
  const std::vector<Ort::Value> results(made.begin(), made.end());
  for (size_t i = 0; i < results.size(); ++i) {
    Ort::UnownedValue output =
        context.GetOutput(outputs_[i], results[i].GetTensorTypeAndShapeInfo().GetShape());
    std::copy_n(static_cast<const std::byte*>(results[i].GetTensorRawData()),
                results[i].GetTensorSizeInBytes(), static_cast<std::byte*>(output.GetTensorMutableRawData()));
  }
}

}  // namespace strop::provider
