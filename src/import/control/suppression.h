#pragma once

#include "import/control/flow_builder.h"

namespace strop::control {

/// Each has no axes.
struct SuppressionLimits {
  ops::Value most_boxes;
  ops::Value most_overlap;
  ops::Value least_score;
};

/// Non-maximum suppression of float32 boxes[image, box, corner] by scores[image, class, box]. Each row of the
/// result is the image, class and number of a box that stays.
inline ops::Value suppress_boxes(FlowBuilder& flow, ops::Value boxes, ops::Value scores,
                                 const SuppressionLimits& limits) {
  Action action{
      .kind = Action::Kind::suppress_boxes,
      .operands = {boxes.id, scores.id, limits.most_boxes.id, limits.most_overlap.id, limits.least_score.id},
      .summary = "non-maximum suppression"};
  return as_tensor(
      flow.emit(std::move(action), {{Form::tensor, DType::int64, OpenShape{std::nullopt, 3}}})[0]);
}

}  // namespace strop::control
