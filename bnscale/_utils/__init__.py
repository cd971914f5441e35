"""Array types, random streams, JIT options, logging and other utilities that every layer uses."""
