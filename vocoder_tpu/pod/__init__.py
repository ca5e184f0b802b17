"""What pod.sh runs: on the user's machine, on the keeper VM and on each TPU host.

It runs before any environment exists, so it keeps to the standard library of Python 3.8.
"""
