"""Runs the commands in the tutorials and recipes, and compares their output with the pages."""
