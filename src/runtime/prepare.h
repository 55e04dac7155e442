#pragma once

#include <functional>
#include <map>

#include "runtime/plan.h"
#include "runtime/threads.h"
#include "runtime/weight_store.h"

namespace strop {

/// The bytes of each prepared weight, by its offset. A plan does not hold them, so each reaches to the next.
std::map<int64_t, int64_t> prepared_sizes(const Plan& plan);
/// Of those that runs read. The others are freed once the weights are prepared.
int64_t kept_bytes(const Plan& plan);

/// Runs the plan's `prepare` phase, and gives the tensors that its `run` phase reads, by their offsets.
/// `weights` include its constants. `release` is called after each part of the work.
std::map<int64_t, StoredTensor> prepare_weights(const Plan& plan, std::span<const void* const> weights,
                                                Team team, const std::function<void()>& release);

}  // namespace strop
