#include "import/onnx/call.h"

// The fused operators of ONNX Runtime's optimiser, but for attention.

namespace strop::onnx {
namespace {

using namespace ops;

Value biased(const Call& c, Value x, size_t position) {
  return c.has_input(position) ? x + c.input(position) : x;
}

/// The last result is the sum that is normalised.
Items skip_normalization(const Call& c, bool is_simplified) {
  const std::vector<Value> terms = c.flow.aligned({c.input(0), c.input(1)});
  const Value sum = biased(c, terms[0], is_simplified ? 3 : 4) + terms[1];
  const double epsilon = c.real("epsilon", 1e-12);
  const Value centre =
      is_simplified ? reduce(Op::add, sum * 0, {-1}, KeepDims::yes) : mean(sum, {-1}, KeepDims::yes);
  return {is_simplified ? rms_norm(sum, -1, c.input(2), epsilon)
                        : layer_norm(sum, -1, c.input(2), c.optional_input(3), epsilon),
          centre, rsqrt(mean(power(sum - centre, 2), {-1}, KeepDims::yes) + epsilon), sum};
}

/// The inputs are ids, segment ids, the tables of words, positions and segments, gain, bias, mask and
/// positions.
Items embedding_normalization(const Call& c) {
  const Value ids = c.input(0, 2);
  const auto rows = [&](size_t table, Value indices) {
    return take(c.input(table, 2), 0, {indices}, Negative::is_error);
  };
  Value sum = rows(2, ids) + rows(3, c.has_input(8) ? c.input(8) : counting(ids, ids.size(1)));
  if (c.has_input(1)) sum = sum + rows(4, c.input(1));
  const Value mask =
      c.has_input(7) ? cast(cast(c.input(7, 2), DType::boolean), DType::int32) : cast(ids * 0, DType::int32);
  return {layer_norm(sum, -1, c.input(5), c.input(6), c.real("epsilon", 1e-12)),
          reduce(Op::add, mask, {1}, KeepDims::no), sum};
}

Value fused_matmul(const Call& c) {
  const auto operand = [&](size_t position, const std::string& letter) {
    const Value x = c.flag("transBatch" + letter) ? move_axis(c.input(position), 0, -2) : c.input(position);
    return c.flag("trans" + letter) && x.rank() > 1 ? transpose(x, -2, -1) : x;
  };
  const std::vector<Value> x = c.flow.aligned({operand(0, "A"), operand(1, "B")}, 2);
  return gemm(x[0], x[1], std::nullopt, c.real("alpha", 1), 0);
}

/// The standard operator `base`, plus input 3, and then the operator that the attribute `activation` names.
/// `parameters` are that one's alpha and beta, or the bounds of Clip.
Value activated(const Call& c, const char* base, const std::vector<float>& parameters) {
  Items inputs = c.inputs;
  inputs.resize(std::min<size_t>(inputs.size(), 3));
  inputs = biased(c, as_operator(c, base, inputs), 3);
  const std::string name =
      c.choice("activation", {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip",
                              "Elu", "Softplus", "Softsign", "HardSwish"});
  Call activation = c;
  activation.opset = std::max<int64_t>(c.opset, 11);  // from which on Clip's bounds are inputs
  activation.attributes.clear();
  std::vector<Attribute> values(2);
  for (size_t i = 0; i < std::min(parameters.size(), values.size()); ++i) {
    values[i].floats = {parameters[i]};
    activation.attributes[i == 0 ? "alpha" : "beta"] = &values[i];
    if (name == "Clip") inputs.emplace_back(number_like(c.input(0), parameters[i]));
  }
  return as_operator(activation, name, inputs);
}

Value fused_gemm(const Call& c) {
  std::vector<float> parameters = c.reals("activation_alpha");
  for (const float beta : c.reals("activation_beta")) {
    require(!parameters.empty(), "attribute 'activation_alpha' is missing");
    parameters.push_back(beta);
  }
  return activated(c, "Gemm", parameters);
}

/// With a skip, that and a bias are added first, and the second result is their sum.
Items group_normalization(const Call& c) {
  const bool are_last = c.flag("channels_last", true);
  const auto in_order = [&](Value x) { return are_last ? move_axis(x, -1, 1) : x; };
  const auto as_given = [&](Value x) { return are_last ? move_axis(x, 1, -1) : x; };
  Value sum = in_order(c.input(0, 4));
  if (c.has_input(3))
    sum = sum + (c.input(3).rank() == 2 ? unsqueeze(c.input(3), {2, 3}) : in_order(c.input(3, 4)));
  if (c.has_input(4)) sum = sum + per_channel(c.input(4, 1), 4);
  const Value result =
      group_norm(sum, c.count("groups"), c.real("epsilon", 1e-5)) * per_channel(c.input(1, 1), 4) +
      per_channel(c.input(2, 1), 4);
  return {as_given(c.flag("activation") ? silu(result) : result), as_given(sum)};
}

Value split_gelu(const Call& c) {
  const Value x = c.input(0) + c.input(1);
  const std::vector<Value> halves = split(x, -1, Shape(2, x.size(-1) / 2));
  return halves[0] * gelu(halves[1], "none");
}

}  // namespace

void add_microsoft(Table& t) {
  const auto add = [&](const std::string& name, Translation translation) {
    t["com.microsoft." + name] = in_float32(std::move(translation));
  };
  add("Gelu", [](const Call& c) { return gelu(c.input(0), "none"); });
  add("BiasGelu", [](const Call& c) { return gelu(c.input(0) + c.input(1), "none"); });
  add("FastGelu", [](const Call& c) { return gelu(biased(c, c.input(0), 1), "tanh"); });
  add("GemmFastGelu",
      [](const Call& c) { return gelu(biased(c, matmul(c.input(0), c.input(1)), 2), "tanh"); });
  add("QuickGelu", [](const Call& c) { return c.input(0) * sigmoid(c.input(0) * c.real("alpha", 1.702)); });
  add("BiasSplitGelu", split_gelu);
  add("BiasAdd", [](const Call& c) { return c.input(0) + c.input(1) + c.input(2); });
  add("SkipLayerNormalization", [](const Call& c) { return skip_normalization(c, false); });
  add("SkipSimplifiedLayerNormalization", [](const Call& c) { return skip_normalization(c, true); });
  add("GroupNorm", group_normalization);
  add("SkipGroupNorm", group_normalization);
  add("FusedMatMul", fused_matmul);
  add("FusedGemm", fused_gemm);
  add("FusedConv", [](const Call& c) { return activated(c, "Conv", c.reals("activation_params")); });
  t["com.microsoft.EmbedLayerNormalization"] = in_float32(embedding_normalization, 2);
}

}  // namespace strop::onnx
