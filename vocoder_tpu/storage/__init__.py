"""Paths, buckets, locks and caches."""
