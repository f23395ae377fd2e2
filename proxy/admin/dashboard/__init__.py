"""The pages under `/ui`."""
