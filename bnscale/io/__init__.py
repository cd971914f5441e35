"""Input and output: file access, readers that turn tables into typed shards, and checkpoints."""
