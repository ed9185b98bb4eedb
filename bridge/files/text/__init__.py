"""CSV and JSON files, from bytes to cells and values."""
