#pragma once

#include "kernel/regions.h"
#include "schedule/task.h"

// Chooses where each group is computed: whole, or for each tile of a later one.

namespace strop {

/// How long each group's result is needed.
class ResultUses {
 public:
  explicit ResultUses(const Fused& model);

  /// For the groups from `first` to `last`, whether their results are needed after those.
  std::vector<bool> outlasting(int first, int last) const;

 private:
  std::vector<int> last_reader_;  // by group
};

constexpr int most_producers = 4;

/// Whether the group may be part of a pipeline under this choice.
bool may_join_pipeline(const Group& group, const Choice& choice, const Setting& setting);

/// Multiplies a predicted time. Tuning uses it to draw other plans that are nearly as good.
using Noise = std::function<double()>;

/// `choices`, with the pipelines that the analytic model expects to save the most in all, and no others.
std::vector<Choice> with_pipelines(const Fused& model, std::vector<Choice> choices,
                                   const Noise& noise = nullptr);

std::vector<Choice> without_pipelines(std::vector<Choice> choices);

}  // namespace strop
