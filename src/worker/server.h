#pragma once

#include "worker/kernel_timer.h"
#include "worker/model_store.h"

namespace strop::worker {

/// Does what a worker is asked to.
class Server {
 public:
  static Hello hello();

  /// What it refuses or fails to do becomes the reply.
  Reply reply_to(Request request);

 private:
  Reply perform(Request request);

  KernelTimer timer_;
  ModelStore store_;
};

}  // namespace strop::worker
