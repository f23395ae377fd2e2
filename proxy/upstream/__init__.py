"""The providers: calling them, and what is known of their models."""
