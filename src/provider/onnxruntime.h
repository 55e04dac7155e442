#pragma once

// ONNX Runtime's interface. The library that loads the provider hands it over, so nothing links to it.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <optional>

namespace strop::provider {

/// Adopts the newest version of the interface that both sides have. Null if it has no plug-in providers.
const OrtApi* adopt(const OrtApiBase& base);
uint32_t api_version();
/// N, of the process's own version 1.N.
uint32_t host_version();

/// Old versions do not pass a part what its bodies capture. They also number the parts anew each time that
/// they ask for claims, so a second round of claims fails the session.
bool can_claim_control_flow();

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
    // On ORT_EP_FAIL, the Python binding would open the model again without strop, and hide the error.
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace strop::provider
