// Runs an ONNX model under ONNX Runtime, with and without strop's provider. It links only ONNX Runtime:
//   onnxruntime_provider PROVIDER.so MODEL.onnx [SECONDS]
// `strop doctor` says where the provider is. Floats are random, integers 1, and dynamic sizes 1.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <random>

namespace {

Ort::SessionOptions with_strop(Ort::Env& environment, const char* library) {
  environment.RegisterExecutionProviderLibrary("StropExecutionProvider", library);
  std::vector<Ort::ConstEpDevice> devices = environment.GetEpDevices();
  std::erase_if(devices, [](Ort::ConstEpDevice each) {
    return each.EpName() != std::string("StropExecutionProvider");
  });
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(environment, devices, std::unordered_map<std::string, std::string>());
  return options;
}

Ort::Value new_input(Ort::ConstTensorTypeAndShapeInfo type) {
  std::vector<int64_t> shape = type.GetShape();
  std::ranges::replace(shape, -1, 1);
  Ort::Value input = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(),
                                              type.GetElementType());
  const size_t count = input.GetTensorTypeAndShapeInfo().GetElementCount();
  if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
    std::fill_n(input.GetTensorMutableData<int64_t>(), count, 1);
  } else if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    std::mt19937 random(static_cast<unsigned>(count));
    std::normal_distribution<float> normal;
    std::generate_n(input.GetTensorMutableData<float>(), count, [&] { return normal(random); });
  } else {
    throw std::runtime_error("this example makes only inputs of float32 and int64");
  }
  return input;
}

/// Prints the median time, and returns the first output.
std::vector<float> run(const char* title, Ort::Session session, double seconds) {
  const std::vector<std::string> names = session.GetInputNames();
  const std::string output_name = session.GetOutputNames().at(0);
  std::vector<const char*> input_names;
  std::vector<Ort::Value> inputs;
  for (const std::string& name : names) {
    input_names.push_back(name.c_str());
    inputs.push_back(new_input(session.GetInputTypeInfo(inputs.size()).GetTensorTypeAndShapeInfo()));
  }
  const char* wanted = output_name.c_str();
  std::vector<Ort::Value> outputs;
  std::vector<double> times;
  double total = 0;
  while (times.empty() || total < seconds) {
    const auto start = std::chrono::steady_clock::now();
    outputs = session.Run({}, input_names.data(), inputs.data(), inputs.size(), &wanted, 1);
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    total += times.back();
  }
  std::ranges::sort(times);
  std::cout << title << ": " << 1000 * times[times.size() / 2] << " ms\n";
  const Ort::TensorTypeAndShapeInfo type = outputs[0].GetTensorTypeAndShapeInfo();
  if (type.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) return {};
  const auto* first = outputs[0].GetTensorData<float>();
  return {first, first + type.GetElementCount()};
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) {
    std::cerr << "usage: onnxruntime_provider PROVIDER.so MODEL.onnx [SECONDS]\n";
    return 2;
  }
  try {
    const double seconds = count > 3 ? std::stod(arguments[3]) : 1;
    Ort::Env environment;
    environment.DisableTelemetryEvents();
    const std::vector<float> expected =
        run("ONNX Runtime", {environment, arguments[2], Ort::SessionOptions()}, seconds);
    const std::vector<float> got =
        run("with strop", {environment, arguments[2], with_strop(environment, arguments[1])}, seconds);
    float difference = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      const float own = std::abs(got.at(i) - expected[i]);
      if (std::isnan(own) || own > difference) difference = own;
    }
    std::cout << "largest difference: " << difference << '\n';
  } catch (const std::exception& error) {
    std::cerr << "onnxruntime_provider: " << error.what() << '\n';
    return 1;
  }
}
