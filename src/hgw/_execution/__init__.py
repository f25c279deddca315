"""The one owner of parallelism, progress, compilation and the memory budget."""
