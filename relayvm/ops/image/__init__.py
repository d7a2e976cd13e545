"""Operators that resize images and sample them between their pixels."""
