"""PyTorch's side of a launch: the virtual GPU, and what is known about memory."""
