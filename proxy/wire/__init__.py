"""The wire protocols. Raw JSON goes no further than this package."""
