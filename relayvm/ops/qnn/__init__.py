"""Conversions and exact products of quantised tensors."""
