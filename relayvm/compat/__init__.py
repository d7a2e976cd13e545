"""What exists only so that TVM's scripts run. Modules such as `relayvm.transform` re-export it."""
