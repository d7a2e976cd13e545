"""The Relay language: types, expressions, modules, and the tools that read and rewrite them."""
