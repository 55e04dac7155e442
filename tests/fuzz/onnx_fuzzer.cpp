// The libFuzzer target for the ONNX reader and importer: `./dev fuzz`. Any bytes must give an Error, or
// segments that are valid graphs.

#include <deque>

#include "import/onnx/importer.h"
#include "ir/index_inputs.h"
#include "ir/verify.h"
#include "passes/cut_segments.h"

namespace strop::test {
namespace {

/// For a model that needs to see a call: each int64 in it is 1.
std::optional<onnx::Imported> import_with_call(onnx::Source& source) {
  std::deque<std::vector<int64_t>> shapes;
  std::deque<TensorView> views;
  const std::vector<int64_t> ones(1024, 1);
  std::vector<Argument> call;
  for (const onnx::Inputs::Input& input : source.inputs().all()) {
    shapes.push_back(source.inputs().typical_shape(input).value_or(std::vector<int64_t>{2}));
    views.push_back({ones.data(), input.dtype, shapes.back()});
    call.push_back({input.is_sequence ? Form::sequence : Form::tensor, {&views.back(), 1}});
  }
  return source.import(call);
}

std::vector<Graph> segments_of(std::string_view bytes) {
  try {
    const std::unique_ptr<onnx::Source> source = onnx::Source::from_bytes(bytes, {});
    std::optional<onnx::Imported> imported = source->import();
    if (!imported) imported = import_with_call(*source);
    if (!imported) return {};
    index_inputs(imported->draft);
    return cut_segments(imported->draft).graphs;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace
}  // namespace strop::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  for (Graph& graph : test::segments_of({reinterpret_cast<const char*>(data), size})) {
    for (Node& node : graph.nodes) node.order = first_integers(node.rank());
    verify(graph);
  }
  return 0;
}
