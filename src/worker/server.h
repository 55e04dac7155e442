#pragma once

#include "worker/rig.h"
#include "worker/shelf.h"

namespace strop::worker {

/// Does what a worker is asked to.
class Server {
 public:
  static Hello hello();

  /// What it refuses or fails to do becomes the reply.
  Reply reply_to(Request request);

 private:
  Reply perform(Request request);

  Rig rig_;
  Shelf shelf_;
};

}  // namespace strop::worker
