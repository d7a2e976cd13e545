"""One module for each family of TensorFlow operators. The registry finds them all."""
