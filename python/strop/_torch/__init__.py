"""Where strop meets PyTorch: capturing ATen graphs, and running what it compiles of them."""
