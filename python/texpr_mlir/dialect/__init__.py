"""The `texpr` dialect: its bindings, typed access to its ops, and builders for them."""
