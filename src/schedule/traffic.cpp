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

}  // namespace

Traffic traffic_of(const Group& group, const Schedule& schedule, std::span<const int64_t> sizes) {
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
    const auto elements = static_cast<int64_t>(i == group.result() ? whole : std::min(whole, touched[i]));
    bytes[i] = elements * size_of(tensor.dtype);
    (tensor.role == GroupTensor::Role::known ? traffic.weights : traffic.activations) += bytes[i];
  }
  if (const Workload work = workload_of(group, sizes); work.right_is_known) {
    // Panels take the place of the tensors that they were made from.
    std::set<int> sources;
    for (const Scalar& access : loads_in(group.stages[0].term)) sources.insert(access->tensor);
    for (const int i : sources) {
      if (group.tensors[i].role == GroupTensor::Role::known) traffic.weights -= bytes[i];
    }
    traffic.weights += work.batch * static_cast<int64_t>(products_of(work, schedule).weight_bytes());
  }
  return traffic;
}

double executed_operations(const Workload& work, const Schedule& schedule) {
  const Products products = products_of(work, schedule);
  if (!transforms(schedule))
    return work.operations / (schedule.algorithm == Algorithm::direct ? products.multiplier.steps : 1);
  return 2.0 * static_cast<double>(products.rows) * static_cast<double>(products.weights());
}

}  // namespace strop
