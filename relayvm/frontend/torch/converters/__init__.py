"""One module for each family of ATen operators. The registry finds them all."""
