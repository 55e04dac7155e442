#include "provider/onnxruntime.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"

namespace strop::provider {
namespace {

constexpr uint32_t first_with_plug_ins = 23;
constexpr uint32_t first_with_unknown_ranks = 24;
constexpr uint32_t first_with_control_flow = 27;

std::atomic<uint32_t> version = 0;

std::vector<Ort::ConstValueInfo> present(std::vector<Ort::ConstValueInfo> values) {
  std::erase_if(values, [](const OrtValueInfo* value) { return value == nullptr; });
  return values;
}

}  // namespace

const OrtApi* adopt(const OrtApiBase& base) {
  const std::string text = base.GetVersionString();  // "1.N.patch" has version N
  version = std::stoul(text.substr(text.find('.') + 1));
  const OrtApi* api = version >= first_with_plug_ins ? base.GetApi(api_version()) : nullptr;
  Ort::InitApi(api);
  return api;
}

uint32_t api_version() { return std::min<uint32_t>(version, first_with_unknown_ranks); }

uint32_t host_version() { return version; }

bool can_claim_control_flow() { return version >= first_with_control_flow; }

std::optional<std::vector<int64_t>> shape_of(Ort::ConstTensorTypeAndShapeInfo tensor) {
  const bool has_rank =
      version >= first_with_unknown_ranks ? tensor.HasShape() : tensor.GetDimensionsCount() > 0;
  return has_rank ? std::optional(tensor.GetShape()) : std::nullopt;
}

std::vector<Ort::ConstValueInfo> operands_of(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(values));
  return present(std::move(values));
}

std::vector<Ort::ConstValueInfo> results_of(Ort::ConstNode node) { return present(node.GetOutputs()); }

void check(const Ort::Status& status) {
  if (!status.IsOK()) throw Error(status.GetErrorMessage());
}

Ort::ConstValue value_of(Ort::ConstValueInfo initializer) {
  Ort::ConstValue value;
  check(initializer.GetInitializer(value));
  return value;
}

std::string_view contents_of(Ort::ConstValue tensor) {
  return {static_cast<const char*>(tensor.GetTensorRawData()), tensor.GetTensorSizeInBytes()};
}

std::string full_type(Ort::ConstNode node) {
  const std::string domain = node.GetDomain();
  return (domain.empty() ? "" : domain + ".") + node.GetOperatorType();
}

}  // namespace strop::provider
