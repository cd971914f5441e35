"""Writers for the file formats of other tools."""
