#include "import/onnx/call.h"

// Normalizations by the statistics of a batch, a layer, a group of channels or a neighbourhood.

namespace strop::onnx {
namespace {

using namespace ops;

double epsilon_of(const Call& c) { return c.real("epsilon", 1e-5); }

/// Parameters may have another type than the input.
Value parameter(const Call& c, size_t position) {
  return converted(c, c.input(position), widened(c.input(0).dtype()));
}

Value broadcast_parameter(const Call& c, size_t position) {
  return c.flow.aligned({c.input(0), parameter(c, position)})[1];
}

/// Before opset 14 no attribute says so: a node trains if it names an output for its statistics.
bool is_training(const Call& c) {
  if (c.opset >= 14) return c.flag("training_mode");
  const std::vector<std::string>& outputs = c.operation.outputs;
  return outputs.size() > 1 && std::any_of(outputs.begin() + 1, outputs.end(),
                                           [](const std::string& name) { return !name.empty(); });
}

Items batch_normalization(const Call& c) {
  const Value x = widened_input(c, 0);
  const auto normalised = [&](Value centre, Value spread) {
    if (c.flag("spatial", true) && x.rank() > 1)
      return as_result(c, batch_norm(x, parameter(c, 1), parameter(c, 2), centre, spread, epsilon_of(c)),
                       c.input(0).dtype());
    return as_result(c, (x - centre) * rsqrt(spread + epsilon_of(c)) * parameter(c, 1) + parameter(c, 2),
                     c.input(0).dtype());
  };
  if (!is_training(c)) return normalised(parameter(c, 3), parameter(c, 4));
  Integers axes = c.flag("spatial", true) ? all_axes(x) : Integers{0};
  std::erase(axes, 1);
  const Moments batch = moments(x, axes, 0);
  const Value centre = squeeze(batch.mean, axes);
  const Value spread = squeeze(batch.variance, axes);
  const double momentum = c.real("momentum", 0.9);
  const auto updated = [&](size_t position, Value now) {
    return as_result(c, parameter(c, position) * momentum + now * (1 - momentum), c.input(position).dtype());
  };
  return {normalised(centre, spread), updated(3, centre), updated(4, spread)};
}

Items layer_normalization(const Call& c) {
  const Value x = widened_input(c, 0);
  const Integers axes = axes_from(x, c.axis(-1));
  const Value result =
      layer_norm(x, axes[0], broadcast_parameter(c, 1),
                 c.has_input(2) ? std::optional(broadcast_parameter(c, 2)) : std::nullopt, epsilon_of(c));
  const DType stashed = c.dtype("stash_type", DType::float32);
  return {as_result(c, result, c.input(0).dtype()), cast(mean(x, axes, KeepDims::yes), stashed),
          cast(rsqrt(variance(x, axes, 0, KeepDims::yes) + epsilon_of(c)), stashed)};
}

Value rms_normalization(const Call& c) {
  return as_result(c, rms_norm(widened_input(c, 0), c.axis(-1), broadcast_parameter(c, 1), epsilon_of(c)),
                   c.input(1).dtype());
}

Value instance_normalization(const Call& c) {
  const Value x = c.input(0);
  return layer_norm(x, 2, per_channel(c.input(1), x.rank()), per_channel(c.input(2), x.rank()),
                    epsilon_of(c));
}

/// Before opset 21 the parameters are for each group, and not for each channel.
Value group_normalization(const Call& c) {
  const Value x = c.input(0);
  const Sym groups = c.count("num_groups");
  const auto spread = [&](size_t position) {
    const Value given = c.input(position, 1);
    if (c.opset >= 21 || given.size(0) == x.size(1)) return per_channel(given, x.rank());
    return per_channel(repeat_each(given, 0, x.size(1) / groups), x.rank());
  };
  return group_norm(x, groups, epsilon_of(c)) * spread(1) + spread(2);
}

/// Before opset 9 it was experimental, and means what ONNX Runtime computes: the batch shares its statistics.
Value mean_variance_normalization(const Call& c) {
  const Value x = c.input(0);
  Integers usual = c.flag("across_channels") ? Integers{0, 1, 2, 3} : Integers{0, 2, 3};
  std::erase_if(usual, [&](int64_t axis) { return axis >= x.rank(); });
  Integers axes = c.integers("axes").value_or(usual);
  if (axes.empty()) axes = all_axes(x);
  const Value centred = x - mean(x, axes, KeepDims::yes);
  if (!c.flag("normalize_variance", true)) return centred;
  return centred / (sqrt(variance(x, axes, 0, KeepDims::yes)) + c.real("epsilon", c.opset >= 9 ? 1e-9 : 0));
}

Value norm_normalization(const Call& c) {
  const Value x = c.input(0);
  const int axis = c.axis(-1);
  const Value norm =
      unsqueeze(vector_norm(move_axis(x, axis, -1), static_cast<double>(c.count("p", 2))), {axis});
  return where(equal(norm, 0), number_like(x, 0), x / norm);
}

Value local_response_normalization(const Call& c) {
  const Value x = c.input(0);
  const int64_t size = c.count("size");
  const Window window{{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}};
  const Value energy = move_axis(average_pool(move_axis(x * x, 1, -1), window, Divisor::with_padding), -1, 1);
  return x * exp(log(energy * c.real("alpha", 1e-4) + c.real("bias", 1)) * -c.real("beta", 0.75));
}

}  // namespace

void add_normalizations(Table& t) {
  t["BatchNormalization"] = batch_normalization;
  t["LayerNormalization"] = layer_normalization;
  // The second is ONNX Runtime's older name, which it keeps in the default domain.
  t["RMSNormalization"] = t["SimplifiedLayerNormalization"] = rms_normalization;
  t["InstanceNormalization"] = in_float32(instance_normalization);
  t["GroupNormalization"] = in_float32(group_normalization);
  t["MeanVarianceNormalization"] = in_float32(mean_variance_normalization);
  t["LpNormalization"] = in_float32(norm_normalization);
  t["LRN"] = in_float32(local_response_normalization);
}

}  // namespace strop::onnx
