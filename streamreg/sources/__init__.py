"""Where rows come from. `opening.open_source` chooses the reader."""
