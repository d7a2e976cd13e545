"""Neural-network operators."""
