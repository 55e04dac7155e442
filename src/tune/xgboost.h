#pragma once

#include <memory>
#include <string>
#include <vector>

namespace strop {

using Features = std::vector<float>;

/// Gradient-boosted trees, through the C interface of an XGBoost library that is loaded when it is needed.
class Trees {
 public:
  Trees(const std::string& library, const std::vector<Features>& rows, const std::vector<float>& labels,
        const std::vector<float>& weights);

  std::vector<float> predict(const std::vector<Features>& rows) const;

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;
  Handle owned(void* handle, const char* destructor) const;
  Handle matrix_of(const std::vector<Features>& rows) const;

  void* library_;
  Handle booster_{nullptr, nullptr};
};

}  // namespace strop
