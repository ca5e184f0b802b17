"""How a backend computes a layer fast. Every form here gives what the plain one does."""
