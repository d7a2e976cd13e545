"""What the stages need to know of operators and groups, all read from their definitions."""
