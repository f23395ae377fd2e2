"""Reading and changing one session: its messages, blocks and turns."""
