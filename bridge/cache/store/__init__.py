"""Where a collector's rows and keys are kept, as arrays. Nothing here is thread-safe: the collector locks."""
