"""The three wire protocols. Raw JSON goes no further than this package."""
