"""Formula text to terms, and terms to evaluated rows and named columns."""
