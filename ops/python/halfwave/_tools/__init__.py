"""What PyTorch's tools need to know of Halfwave."""
