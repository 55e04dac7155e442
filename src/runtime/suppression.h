#pragma once

#include "runtime/held.h"

namespace strop {

struct Suppression {
  int64_t most_boxes = 0;  ///< for each image and class
  float most_overlap = 0;  ///< as intersection over union
  float least_score = 0;   ///< a box must score more
};

/// Non-maximum suppression of float32 boxes[image, box, 4], given by two opposite corners, with
/// scores[image, class, box]. Each row of the result is the image, class and number of a box that stays.
Held suppress_boxes(Heap& heap, const Held& boxes, const Held& scores, const Suppression& limits);

}  // namespace strop
