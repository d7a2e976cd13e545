"""Models as their own frameworks run them. Each module here needs one framework."""
