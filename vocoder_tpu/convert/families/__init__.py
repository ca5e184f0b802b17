"""A file for each family of other people's checkpoints. `convert/family.py` says what one holds."""
