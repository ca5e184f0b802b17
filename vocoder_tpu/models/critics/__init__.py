"""The critics (discriminators) of adversarial training, a file for each family."""
