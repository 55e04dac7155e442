#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace strop {

/// A machine that can run code: this one, or a worker's.
struct Host {
  std::string processor;              ///< its brand, family and model
  std::vector<std::string> features;  ///< its architecture, and the extensions that any target needs
  int64_t l1_bytes = 32 << 10;        ///< data cache of one core
  int64_t l2_bytes = 512 << 10;       ///< of one core
  int64_t l3_bytes = 8 << 20;         ///< shared
  int cores = 1;                      ///< physical ones that may be used

  bool operator==(const Host&) const = default;
};

Host this_host();

/// Two fields of `this_host()`, which are found only once.
const std::vector<std::string>& host_features();
const std::string& processor_name();

}  // namespace strop
