"""The converters, by family. Every module here is loaded, and `registry` says how to write one."""
