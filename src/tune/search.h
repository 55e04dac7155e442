#pragma once

#include "tune/bench.h"

namespace strop {

/// Tunes the graphs of one model within one budget, and stores the outcome, where compilation finds it.
///
/// Each batch of candidates goes to the task that promises the most for the whole model. Then the finalists
/// are timed again, and tried inside each graph. Without a runner, all that happens on this machine.
TuningProgress search(std::span<const Subject> subjects, const Tuning& tuning, Database& database,
                      const Report& report, const std::shared_ptr<Runner>& runner);

}  // namespace strop
