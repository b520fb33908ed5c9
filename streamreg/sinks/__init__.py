"""Where results go: files, and tables and views in databases."""
