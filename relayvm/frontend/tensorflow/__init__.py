"""TensorFlow graphs to Relay. Importing this package imports TensorFlow."""
