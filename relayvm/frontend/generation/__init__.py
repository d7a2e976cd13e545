"""Importing a language or speech model together with the loop that generates from it."""
