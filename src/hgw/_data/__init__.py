"""The only code that knows where things are kept in an AnnData."""
