"""Tables and models, to and from files."""
