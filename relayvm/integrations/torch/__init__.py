"""relayvm inside PyTorch: a back end for `torch.compile`, and a compiled `torch.nn.Module`."""
