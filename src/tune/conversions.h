#pragma once

#include "tune/measurer.h"

namespace strop {

/// The seconds that changing a tensor's layout takes: as timed, now or earlier, or else the analytic model's
/// figure, scaled by how it compares with the conversions that were timed.
class ConversionTimes {
 public:
  ConversionTimes(const Fused& model, Measurer& measurer);

  double seconds(const GroupTensor& tensor, const LayoutPair& layouts) const;
  /// Times the conversion, unless it has a time or has been tried. Returns whether it did so now.
  bool examine(const GroupTensor& tensor, const LayoutPair& layouts);

 private:
  using Key = std::pair<std::string, LayoutPair>;
  struct Timed {
    double seconds = 0;
    double cycles = 0;
  };

  Setting setting_;
  Measurer& measurer_;
  std::map<Key, Timed> timed_;
  std::set<Key> examined_;
};

}  // namespace strop
