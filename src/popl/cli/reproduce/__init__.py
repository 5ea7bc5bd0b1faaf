"""The commands of `popl reproduce`, with one module for each paper."""
