"""PyTorch programs to Relay. Importing this package imports PyTorch."""
