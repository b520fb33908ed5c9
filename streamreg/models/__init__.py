"""Models as short sequences of passes and solves."""
