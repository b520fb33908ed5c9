"""The distributions of the response, each with its link."""
