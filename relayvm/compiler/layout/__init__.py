"""The pass that chooses, for a CPU, the layout of each image and the format of each product."""
