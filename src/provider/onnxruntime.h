#pragma once

// ONNX Runtime's interface. The library that loads the provider hands it over, so nothing links to it.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <optional>

namespace strop::provider {

/// Adopts the newest version of the interface that both sides have. Null if it has no plug-in providers.
const OrtApi* adopt(const OrtApiBase& base);
uint32_t api_version();

/// The sizes of a tensor, of which -1 is dynamic. Nothing if its rank may be unknown.
std::optional<std::vector<int64_t>> shape_of(Ort::ConstTensorTypeAndShapeInfo tensor);

/// What a node reads, in its subgraphs too. Inputs that are left out are not among them.
std::vector<Ort::ConstValueInfo> operands_of(Ort::ConstNode node);
std::vector<Ort::ConstValueInfo> results_of(Ort::ConstNode node);

/// Throws an Error with its message, unless it is good.
void check(const Ort::Status& status);

Ort::ConstValue value_of(Ort::ConstValueInfo initializer);
std::string_view contents_of(Ort::ConstValue tensor);

/// Such as "Relu" or "com.microsoft.Gelu".
std::string full_type(Ort::ConstNode node);

/// Runs `body` for ONNX Runtime, which takes a status and no exception.
template <class Body>
OrtStatus* status_of(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

}  // namespace strop::provider
