"""The bindings import this module by name before they look up the classes of our ops."""
