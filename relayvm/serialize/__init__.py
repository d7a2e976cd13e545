"""The instruction table and the `.rvm` format."""
