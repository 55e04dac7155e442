#include "schedule/traffic.h"

namespace strop {
namespace {

/// An access touches at most one element for each point of the axes that it uses, so a lookup in a table
/// counts its rows and not the table. A window's overlaps count twice, but the tensor's size bounds them.
double points_of(const Scalar& access, const Stage& stage, std::span<const int64_t> sizes) {
  double points = 1;
  for (const std::vector<Var>* axes : {&stage.axes, &stage.reduced}) {
    for (const Var& axis : *axes) {
      if (uses(access, axis)) points *= static_cast<double>(value_at(axis.extent, sizes));
    }
  }
  return points;
}

/// What the parts pass to each other is not read from memory, and unless it is a result not written there.
Traffic traffic_of_pipeline(const Group& pipeline, std::span<const int64_t> sizes) {
  Traffic all;
  for (auto [part, schedule] : pipeline.parts) {
    for (GroupTensor& tensor : part.tensors) {
      const GroupTensor::Role role = pipeline.tensors[tensor_of_node(pipeline, tensor.node)].role;
      if (role != tensor.role) tensor.role = GroupTensor::Role::internal;
    }
    const Traffic own = traffic_of(part, schedule, sizes);
    all.weights += own.weights;
    all.activations += own.activations;
  }
  return all;
}

}  // namespace

Traffic traffic_of(const Group& group, const Schedule& schedule, std::span<const int64_t> sizes) {
  if (!group.parts.empty()) return traffic_of_pipeline(group, sizes);
  std::vector<double> touched(group.tensors.size());
  for (const Stage& stage : group.stages) {
    for (const Scalar& access : loads_in(stage)) touched[access->tensor] += points_of(access, stage, sizes);
  }
  Traffic traffic;
  std::vector<int64_t> bytes(group.tensors.size());
  for (int i = 0; i < length(group.tensors); ++i) {
    const GroupTensor& tensor = group.tensors[i];
    if (tensor.role == GroupTensor::Role::internal) continue;
    const auto whole = static_cast<double>(value_at(product(tensor.shape), sizes));
    const auto elements =
        static_cast<int64_t>(tensor.role == GroupTensor::Role::result ? whole : std::min(whole, touched[i]));
    bytes[i] = elements * size_of(tensor.dtype);
    (tensor.role == GroupTensor::Role::constant ? traffic.weights : traffic.activations) += bytes[i];
  }
  if (const Workload work = workload_of(group, sizes); work.b_is_constant) {
    // Panels take the place of the tensors that they were made from.
    std::set<int> sources;
    for (const Scalar& access : loads_in(group.stages[0].term)) sources.insert(access->tensor);
    for (const int i : sources) {
      if (group.tensors[i].role == GroupTensor::Role::constant) traffic.weights -= bytes[i];
    }
    traffic.weights += work.batch * static_cast<int64_t>(products_of(work, schedule).weight_bytes());
  }
  return traffic;
}

double executed_operations(const Workload& work, const Schedule& schedule) {
  const Products products = products_of(work, schedule);
  if (!schedule.is<WinogradSchedule>())
    return work.operations / (schedule.is<DirectSchedule>() ? products.multiplier.steps : 1);
  return 2.0 * static_cast<double>(work.batch * products.rows) * static_cast<double>(products.weights());
}

}  // namespace strop
