"""From a plan to bytecode. All that is chosen here is registers."""
