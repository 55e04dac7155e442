#include "driver/output_error.h"

#include <cmath>

#include "base/interrupt.h"
#include "ir/arithmetic.h"

namespace strop {

Outputs outputs_of(Program& program, std::span<const TensorView> inputs, Team team, Timeline* timeline) {
  poll_interrupt();
  const std::vector<Port>& ports = program.plan().outputs;
  Outputs outputs(ports.size());
  const auto allocate = [&](int number, std::span<const int64_t> shape) {
    const DType dtype = ports[number].dtype;
    outputs[number] = {dtype, std::string(bytes_of(dtype, shape), '\0')};
    return static_cast<void*>(outputs[number].bytes.data());
  };
  program.run(inputs, allocate, team, timeline);
  return outputs;
}

std::vector<size_t> spread_among(size_t count, size_t wanted) {
  const size_t taken = std::min(count, wanted);
  std::vector<size_t> chosen;
  for (size_t i = 0; i < taken; ++i) chosen.push_back(i * count / taken);
  return chosen;
}

void OutputError::add(const Outputs& got, const Outputs& expected) {
  outputs_.resize(std::max(outputs_.size(), got.size()));
  for (size_t n = 0; n < got.size(); ++n) {
    const auto& [dtype, bytes] = got[n];
    Sums& sums = outputs_[n];
    sums.is_float = is_float(dtype);
    if (n >= expected.size() || bytes.size() != expected[n].bytes.size()) {
      sums.error = HUGE_VAL;
      continue;
    }
    for (int64_t i = 0; i < std::ssize(bytes) / size_of(dtype); ++i) {
      const Number a = read_element(bytes.data(), dtype, i);
      const Number b = read_element(expected[n].bytes.data(), dtype, i);
      if (!std::isfinite(b.real)) continue;
      const double difference = std::isfinite(a.real) ? a.real - b.real : HUGE_VAL;
      const double differs = a.integer != b.integer ? 1 : 0;
      sums.error += sums.is_float ? difference * difference : differs;
      sums.size += sums.is_float ? b.real * b.real : 1;
    }
  }
}

double OutputError::worst() const {
  double worst = 0;
  for (const Sums& sums : outputs_) {
    const double share = sums.error == 0 ? 0 : sums.error / sums.size;
    worst = std::max(worst, sums.is_float ? std::sqrt(share) : share);
  }
  return worst;
}

double OutputError::resolution() const {
  double coarsest = 0;
  for (const Sums& sums : outputs_) {
    if (!sums.is_float && sums.size > 0) coarsest = std::max(coarsest, 1 / sums.size);
  }
  return coarsest;
}

}  // namespace strop
