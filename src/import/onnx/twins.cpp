#include "import/onnx/call.h"

// Operators that came before the standard's own: those of com.microsoft, and the experimental ones of early
// opsets, which ONNX Runtime still runs.

namespace strop::onnx {
namespace {

using namespace ops;

/// The same with the channels of input 0 and the result last, if the call `says` so.
Translation with_channels_last(const char* type, bool (*says)(const Call&)) {
  return [=](const Call& c) {
    if (!says(c)) return as_operator(c, type, c.inputs);
    Items inputs = c.inputs;
    inputs[0] = move_axis(c.input(0), -1, 1);
    return move_axis(as_operator(c, type, inputs), 1, -1);
  };
}

/// Its weights have their channels last too.
Value channels_last_convolution(const Call& c) {
  Items inputs = c.inputs;
  for (const size_t n : {0, 1}) inputs.at(n) = move_axis(c.input(n), -1, 1);
  return move_axis(as_operator(c, "Conv", inputs), 1, -1);
}

Value distances(const Call& c) {
  const Value gaps = unsqueeze(c.input(0, 2), {1}) - c.input(1, 2);
  const Value squares = reduce(Op::add, gaps * gaps, {2}, KeepDims::no);
  return c.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? sqrt(squares) : squares;
}

/// `border` is left, top, right and bottom, and `scale` the height and width that remain.
Value cropped(const Call& c) {
  const Shape border = c.required_sizes("border");
  const Value x = c.input(0, 4);
  const Shape left = {x.size(2) - border.at(1) - border.at(3), x.size(3) - border[0] - border[2]};
  const Shape sizes = c.sizes("scale").value_or(left);
  Value result = x;
  for (const int axis : {2, 3}) {
    const Sym& start = border[3 - axis];
    const Sym& size = sizes.at(axis - 2);
    c.graph.expect(min(min(start, size), x.size(axis) - start - size), "the crop lies outside the image");
    result = slice(result, axis, start, start + size, 1);
  }
  return result;
}

void add_experimental(Table& t) {
  t["Affine"] = in_float32([](const Call& c) { return c.input(0) * c.real("alpha", 1) + c.real("beta", 0); });
  t["Scale"] = in_float32([](const Call& c) { return c.input(0) * c.real("scale", 1); });
  t["ScaledTanh"] =
      in_float32([](const Call& c) { return tanh(c.input(0) * c.real("beta", 1)) * c.real("alpha", 1); });
  t["ParametricSoftplus"] =
      in_float32([](const Call& c) { return softplus(c.input(0) * c.real("beta", 1)) * c.real("alpha", 1); });
  t["ImageScaler"] = in_float32([](const Call& c) {
    const Value scaled = c.input(0, 4) * c.real("scale", 1);
    return c.reals("bias").empty() ? scaled : scaled + per_channel(cast(c.tensor("bias"), scaled.dtype()), 4);
  });
  t["Crop"] = cropped;
  t["DynamicSlice"] = t.at("Slice");
}

}  // namespace

void add_twins(Table& t) {
  const auto add = [&](const std::string& name, Translation translation) {
    t["com.microsoft." + name] = std::move(translation);
  };
  for (const char* type : {"GridSample", "Trilu", "GatherND", "Pad", "CausalConvWithState"})
    add(type, t.at(type));
  add("TransposeMatMul", t.at("com.microsoft.FusedMatMul"));
  add("ExpandDims", t.at("Unsqueeze"));
  add("Range", [](const Call& c) {
    return as_operator(c, "Range",
                       {c.input(0), c.input(1), c.optional_input(2).value_or(number_like(c.input(0), 1))});
  });
  add("Unique", [](const Call& c) -> Items {
    const Value x = c.input(0, 1);
    const Unique found = unique_rows(unsqueeze(x, {1}), false, NaNs::distinct, c.size_reader());
    return {take(x, 0, {found.first}, Negative::is_error), found.inverse, found.counts};
  });
  add("Inverse", in_float32([](const Call& c) { return inverse(lu_factors(c.input(0))); }));
  add("CDist", distances);
  add("UnfoldTensor", [](const Call& c) {
    return windows(c.input(0), c.integer("dim", -1), c.count("size"), c.count("step", 1));
  });
  add("MatMulInteger16", [](const Call& c) {
    return as_operator(c, "MatMul", {cast(c.input(0), DType::int32), cast(c.input(1), DType::int32)});
  });
  add("NhwcConv", channels_last_convolution);
  add("NhwcMaxPool", with_channels_last("MaxPool", [](const Call&) { return true; }));
  add("QLinearConv",
      with_channels_last("QLinearConv", [](const Call& c) { return c.flag("channels_last"); }));
  add_experimental(t);
}

}  // namespace strop::onnx
