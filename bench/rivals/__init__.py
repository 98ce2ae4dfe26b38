"""Runs released KV-cache stores beside kvactor. docs/rivals.md has the method."""
