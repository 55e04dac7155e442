#include "import/onnx/call.h"

// Half floats are computed in float32, and float16 stays so between operators, as it does in ONNX Runtime and
// OpenVINO on a processor. Models that were converted to float16 rely on that: a norm's sum of squares easily
// passes 65504.
//
// A name still stands for a node of its declared type, and `Call::unrounded` has the float32 node that it was
// rounded from. The operators that are listed here, or are `in_float32`, read that one, so a rounding is dead
// unless something else reads it: an output, a loop's state, a sequence or a quantizer.
//
// bfloat16 is rounded after each operator. It has the range of float32, and processors multiply it faster.

namespace strop::onnx {
namespace {

using namespace ops;

bool is_float16(const Item& item) {
  const auto* x = std::get_if<Value>(&item);
  return x != nullptr && x->dtype() == DType::float16;
}

bool has_float16(const Call& c) { return std::ranges::any_of(c.inputs, is_float16); }

bool has_unrounded(const Call& c) {
  return std::ranges::any_of(c.inputs, [&](const Item& item) {
    return is_float16(item) && c.unrounded.contains(as_tensor(item).id);
  });
}

/// Whether it adds to a tensor that is stored as float16, such as past keys, and returns that.
bool updates_cache(const Call& c) {
  return !c.unrounded.contains(c.input(0).id) && !c.operation.outputs.empty() &&
         std::ranges::find(c.returned, c.operation.outputs[0], &Declaration::name) != c.returned.end();
}

using Types = std::initializer_list<const char*>;

void widen_if(Table& t, Types types, bool (*condition)(const Call&), size_t like = 0) {
  for (const char* type : types) {
    t[type] = [condition, narrow = t.at(type), wide = in_float32(t.at(type), like)](const Call& c) {
      return condition(c) ? wide(c) : narrow(c);
    };
  }
}

void round_factors(Table& t, Types types) {
  for (const char* type : types) {
    t[type] = [translation = t.at(type)](Call c) {
      for (Item& item : c.inputs) {
        if (c.rounds_factors && is_float16(item)) item = converted(c, as_tensor(item), DType::float16);
      }
      return translation(c);
    };
  }
}

}  // namespace

Value widened_input(const Call& c, size_t position) {
  const Value x = c.input(position);
  const auto found = c.unrounded.find(x.id);
  return found == c.unrounded.end() ? widen(x) : found->second;
}

Value as_result(const Call& c, Value x, DType dtype) {
  const Value result = cast(x, dtype);
  if (x.dtype() == DType::float32 && dtype == DType::float16) c.unrounded.emplace(result.id, x);
  return result;
}

Value converted(const Call& c, Value x, DType dtype) {
  const auto found = c.unrounded.find(x.id);
  return cast(found == c.unrounded.end() ? x : found->second, dtype);
}

Translation in_float32(Translation translation, size_t like) {
  return [like, translation = std::move(translation)](const Call& c) {
    const DType dtype = c.input(like).dtype();
    Call wide = c;
    for (size_t i = 0; i < c.inputs.size(); ++i) {
      if (const auto* x = std::get_if<Value>(&c.inputs[i]); x != nullptr && is_half(x->dtype()))
        wide.inputs[i] = widened_input(c, i);
    }
    Items results = translation(wide);
    for (Item& item : results) {
      if (auto* x = std::get_if<Value>(&item); x != nullptr && is_half(dtype) && x->dtype() == DType::float32)
        *x = as_result(c, *x, dtype);
    }
    return results;
  };
}

void keep_float32(Table& t) {
  widen_if(t,
           {"Add",   "Sub",   "Mul",   "Div",    "Pow",     "Mod",          "PRelu",  "Sqrt",  "Exp",  "Log",
            "Erf",   "Tanh",  "Sin",   "Cos",    "Tan",     "Asin",         "Acos",   "Atan",  "Sinh", "Cosh",
            "Asinh", "Acosh", "Atanh", "CumSum", "CumProd", "LogCumSumExp", "MatMul", "Einsum"},
           has_float16);
  // These only compare, choose or move elements. So a weight stays narrow through them.
  widen_if(t,
           {"Neg",
            "Abs",
            "Relu",
            "Clip",
            "Min",
            "Max",
            "Equal",
            "Less",
            "LessOrEqual",
            "Greater",
            "GreaterOrEqual",
            "IsInf",
            "ArgMax",
            "ArgMin",
            "Hardmax",
            "TopK",
            "Unique",
            "NonZero",
            "MaxPool",
            "GlobalMaxPool",
            "MaxUnpool",
            "Dropout",
            "Reshape",
            "Flatten",
            "Transpose",
            "Squeeze",
            "Unsqueeze",
            "Expand",
            "Tile",
            "Slice",
            "Split",
            "Pad",
            "CenterCropPad",
            "DepthToSpace",
            "SpaceToDepth",
            "Trilu",
            "Gather",
            "GatherElements",
            "GatherND",
            "Compress",
            "ReverseSequence"},
           has_unrounded);
  widen_if(t, {"Where"}, has_unrounded, 1);
  widen_if(t, {"OneHot"}, has_unrounded, 2);
  widen_if(t, {"Concat", "Scatter", "ScatterElements", "ScatterND", "TensorScatter"},
           [](const Call& c) { return has_unrounded(c) && !updates_cache(c); });
  round_factors(t, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Attention",
                    "com.microsoft.FusedMatMul", "com.microsoft.FusedGemm", "com.microsoft.FusedConv",
                    "com.microsoft.GemmFastGelu", "com.microsoft.Attention",
                    "com.microsoft.MultiHeadAttention", "com.microsoft.GroupQueryAttention"});
}

}  // namespace strop::onnx
