"""What every folder needs: errors, array types, registries and parallel maps."""
