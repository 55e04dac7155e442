#pragma once

#include "ops/counted.h"

// Pooling over boxes of images x[batch, channel, height, width]. The result is [box, channel, rows, columns].

namespace strop::ops {

struct Regions {
  Value images;  ///< the one that each box is in
  Value boxes;   ///< each is left, top, right, bottom, in pixels of x
  Shape bins;    ///< rows and columns
};

struct Alignment {
  int64_t samples = 0;  ///< along each side of a bin; 0 for one in each pixel
  bool half_pixel = true;
  bool takes_maximum = false;  ///< of the weighted corners of all samples, and not the samples' mean
};

Value roi_align(Value x, const Regions& regions, const Alignment& alignment, const ReadSize& read);

/// The maximum of the whole pixels in each bin, or 0 if it has none.
Value roi_max_pool(Value x, const Regions& regions, const ReadSize& read);

}  // namespace strop::ops
