"""Read prices and other dated tables from files and DataFrames, as people save them."""
