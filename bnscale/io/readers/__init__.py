"""One reader for each file format and each type of in-memory table."""
