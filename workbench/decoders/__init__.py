"""From cached activations to explicit kernels, and the training of what does it."""
