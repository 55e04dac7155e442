#include "tune/xgboost.h"

#include <dlfcn.h>

#include <array>
#include <cmath>

#include "base/error.h"

namespace strop {
namespace {

constexpr int tree_count = 80;

constexpr std::array<std::array<const char*, 2>, 6> parameters{{
    {"nthread", "1"},  // idle OpenMP threads spin, which would disturb the next timing
    {"objective", "reg:squarederror"},
    {"max_depth", "6"},
    {"eta", "0.12"},
    {"colsample_bynode", "0.5"},
    {"max_bin", "32"},
}};

template <class Function>
Function symbol(void* library, const char* name) {
  void* address = dlsym(library, name);
  require(address != nullptr, "XGBoost has no function {}", name);
  return reinterpret_cast<Function>(address);
}

}  // namespace

template <class... Arguments>
void Trees::call(const char* name, Arguments... arguments) const {
  if (symbol<int (*)(Arguments...)>(library_, name)(arguments...) != 0)
    fail("XGBoost failed: {}", symbol<const char* (*)()>(library_, "XGBGetLastError")());
}

Trees::Handle Trees::owned(void* handle, const char* destructor) const {
  return {handle, symbol<int (*)(void*)>(library_, destructor)};
}

Trees::Handle Trees::matrix_of(const std::vector<Features>& rows) const {
  Features flat;
  for (const Features& row : rows) flat.insert(flat.end(), row.begin(), row.end());
  void* matrix = nullptr;
  call("XGDMatrixCreateFromMat_omp", flat.data(), uint64_t{rows.size()}, uint64_t{rows.front().size()}, NAN,
       &matrix, 1);
  return owned(matrix, "XGDMatrixFree");
}

Trees::Trees(const std::string& library, const std::vector<Features>& rows, const std::vector<float>& labels,
             const std::vector<float>& weights)
    : library_(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) fail("cannot load XGBoost: {}", dlerror());
  const Handle matrix = matrix_of(rows);
  void* data = matrix.get();
  call("XGDMatrixSetFloatInfo", data, "label", labels.data(), uint64_t{labels.size()});
  call("XGDMatrixSetFloatInfo", data, "weight", weights.data(), uint64_t{weights.size()});
  void* booster = nullptr;
  call("XGBoosterCreate", &data, uint64_t{1}, &booster);
  booster_ = owned(booster, "XGBoosterFree");
  for (const auto& [name, value] : parameters) call("XGBoosterSetParam", booster, name, value);
  for (int tree = 0; tree < tree_count; ++tree) call("XGBoosterUpdateOneIter", booster, tree, data);
}

std::vector<float> Trees::predict(const std::vector<Features>& rows) const {
  if (rows.empty()) return {};
  uint64_t count = 0;
  const float* values = nullptr;
  call("XGBoosterPredict", booster_.get(), matrix_of(rows).get(), 0, 0U, 0, &count, &values);
  return {values, values + count};
}

}  // namespace strop
