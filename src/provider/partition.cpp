#include "provider/partition.h"

#include "import/onnx/importer.h"

namespace strop::provider {
namespace {

using Ort::ConstNode, Ort::ConstValueInfo;

/// Between operators that stay in ONNX Runtime, fewer than this many that only pass over memory gain less
/// than a call costs.
constexpr size_t fewest_light_nodes = 4;

bool is_translated(const std::string& type) {
  static const std::vector<std::string> names = onnx::operator_names();
  return contains(names, type);
}

/// Random values follow from ONNX Runtime's own generator and seed. And a cache that is shared between past
/// and present would be copied, since a provider cannot tell beforehand that it is. A mixture's experts
/// would be packed on each call, which is slower than ONNX Runtime.
bool is_left_on_purpose(ConstNode node) {
  const std::string type = node.GetOperatorType();
  const size_t inputs = node.GetInputs().size();
  return (onnx::draws_random_numbers(type) && (type != "Dropout" || inputs > 2)) || type == "MoE" ||
         type == "QMoE" || type == "DecoderMaskedMultiHeadAttention" ||
         (type == "MultiHeadAttention" && inputs > 8);
}

/// The first version of ONNX Runtime that was seen to give what strop gives. Older ones keep their own
/// results.
uint32_t first_agreeing_version(ConstNode node) {
  const std::string type = node.GetOperatorType();
  if (type == "GroupQueryAttention") return 25;
  return type == "LinearClassifier" ? 27 : 0;
}

bool holds_numbers(Ort::ConstTypeInfo type) {
  switch (type.GetONNXType()) {
    case ONNX_TYPE_TENSOR: {
      const std::string name = onnx::element_name(type.GetTensorTypeAndShapeInfo().GetElementType());
      return name != "string" && !name.starts_with("complex");
    }
    case ONNX_TYPE_SEQUENCE:
      return holds_numbers(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst());
    default: return false;
  }
}

bool is_supported(ConstNode node) {
  const auto has_numbers = [](ConstValueInfo value) { return holds_numbers(value.TypeInfo()); };
  const auto is_all_supported = [](const Ort::AttrNameSubgraph& body) {
    return can_claim_control_flow() && std::ranges::all_of(body.sub_graph.GetNodes(), is_supported);
  };
  return node.GetEpName().empty() && is_translated(full_type(node)) && !is_left_on_purpose(node) &&
         host_version() >= first_agreeing_version(node) &&
         std::ranges::all_of(operands_of(node), has_numbers) &&
         std::ranges::all_of(results_of(node), has_numbers) &&
         std::ranges::all_of(node.GetSubgraphs(), is_all_supported);
}

/// Only such a value can pass between ONNX Runtime and a part.
bool is_plain_tensor(ConstValueInfo value) {
  const Ort::ConstTypeInfo type = value.TypeInfo();
  return type.GetONNXType() == ONNX_TYPE_TENSOR &&
         dtype_named(onnx::element_name(type.GetTensorTypeAndShapeInfo().GetElementType()));
}

bool is_heavy(ConstNode node) {
  constexpr std::array kinds{"Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "Resize"};
  const std::string type = node.GetOperatorType();
  return !node.GetSubgraphs().empty() ||
         std::ranges::any_of(kinds, [&](const char* kind) { return type.find(kind) != std::string::npos; });
}

/// Work alternates between strop, at even levels, and ONNX Runtime. Each node gets the earliest that it can.
class Levels {
 public:
  Levels(const std::vector<ConstNode>& nodes, const std::set<size_t>& refused) {
    for (const ConstNode& node : nodes) {
      int level = 0;
      for (const ConstValueInfo& value : operands_of(node)) level = std::max(level, level_of(value));
      level = refused.contains(node.GetId()) ? level | 1 : level + level % 2;
      for (const ConstValueInfo& value : operands_of(node)) {
        if (level_of(value) != level) shared_.insert(value.GetName());
      }
      for (const ConstValueInfo& value : results_of(node)) made_at_[value.GetName()] = level;
      if (level % 2 == 0) claimed[level].push_back(node);
    }
  }

  /// Adds to `refused` the nodes that would pass on anything but plain tensors.
  Part part_at(int level, std::set<size_t>& refused) const {
    Part part{claimed.at(level), {}, {}, {}};
    std::set<std::string> seen;
    for (const ConstNode& node : part.nodes) {
      const auto add = [&](std::vector<ConstValueInfo>& list, ConstValueInfo value) {
        if (&list != &part.constants && !is_plain_tensor(value)) refused.insert(node.GetId());
        if (seen.insert(value.GetName()).second) list.push_back(value);
      };
      for (const ConstValueInfo& value : operands_of(node)) {
        if (level_of(value) != level)
          add(value.IsConstantInitializer() ? part.constants : part.inputs, value);
      }
      for (const ConstValueInfo& value : results_of(node)) {
        if (value.IsGraphOutput() || shared_.contains(value.GetName())) add(part.outputs, value);
      }
    }
    return part;
  }

  std::map<int, std::vector<ConstNode>> claimed;  ///< by level

 private:
  int level_of(ConstValueInfo value) const {
    const auto found = made_at_.find(value.GetName());
    return found != made_at_.end() ? found->second : -1;
  }

  std::map<std::string, int> made_at_;
  std::set<std::string> shared_;  // they are read at another level
};

}  // namespace

std::vector<Part> parts_of(Ort::ConstGraph graph, std::set<size_t> refused) {
  const std::vector<ConstNode> nodes = graph.GetNodes();
  for (const ConstNode& node : nodes) {
    if (!is_supported(node)) refused.insert(node.GetId());
  }
  // ONNX Runtime asks about a body before it asks about its loop or branch, which is better claimed whole.
  const ConstNode parent = graph.GetParentNode();
  if (parent != nullptr && refused.empty() && is_translated(full_type(parent))) return {};

  std::vector<Part> parts;
  for (size_t before = SIZE_MAX; std::exchange(before, refused.size()) != refused.size();) {
    const Levels levels(nodes, refused);
    parts.clear();
    for (const auto& [level, own] : levels.claimed) parts.push_back(levels.part_at(level, refused));
  }
  std::erase_if(parts, [&](const Part& part) {
    const bool is_small = part.nodes.size() < std::min(fewest_light_nodes, nodes.size());
    return part.outputs.empty() || (is_small && std::ranges::none_of(part.nodes, is_heavy));
  });
  return parts;
}

}  // namespace strop::provider
