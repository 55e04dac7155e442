#pragma once

#include <map>

#include "artifact/artifact.h"
#include "worker/protocol.h"

namespace strop::worker {

/// The blocks and the models that a worker has been given.
class ModelStore {
 public:
  void drop(int64_t number);
  void upload(const Upload& upload);
  void install(Install install);
  Result call(Call call);

 private:
  /// A program or an artifact, with the block that holds its weights.
  struct Model {
    std::shared_ptr<Pages> block;
    std::unique_ptr<Program> program{};
    std::unique_ptr<Artifact> artifact{};
    std::vector<Item> inputs{};  // of its last call
  };

  std::map<int64_t, std::shared_ptr<Pages>> blocks_;
  std::map<int64_t, Model> models_;
};

}  // namespace strop::worker
