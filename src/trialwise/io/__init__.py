"""Reading tables from files, parsing their cells, and writing output atomically."""
