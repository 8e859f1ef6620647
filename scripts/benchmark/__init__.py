"""Times Halfwave's convolutions beside PyTorch's own ways. `scripts/bench` runs it."""
