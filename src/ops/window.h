#pragma once

#include "ops/value.h"

// Windows that slide over the last axes of a tensor, in any number of dimensions.

namespace strop::ops {

/// One entry for each spatial axis.
struct Window {
  Shape size;
  Shape stride;
  Shape dilation;
  Shape pad_before;
  Shape pad_after;
  bool ceil_mode = false;  ///< a last window may overhang the padding, if it starts before the padding does
};

/// A window on its way over a padded tensor.
class Sliding {
 public:
  Sliding(std::string_view op, Value x, const Window& window, const Scalar& fill);

  /// x's, with a position of the window for each spatial index.
  const Shape& shape() const { return shape_; }
  /// The element under one tap of the window at `index`.
  Scalar operator()(const Index& index, const Index& tap) const { return padded_(in_padded(index, tap)); }
  /// Where that element lies in x, or beyond it.
  Index source(const Index& index, const Index& tap) const;

 private:
  Index in_padded(Index index, const Index& tap) const;

  Window window_;
  int first_;
  Shape shape_;
  Value padded_;
};

}  // namespace strop::ops
