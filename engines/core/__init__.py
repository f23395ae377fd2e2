"""The log, the view, and what an engine is given and may ask for."""
