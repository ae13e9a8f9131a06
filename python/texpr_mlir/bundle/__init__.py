"""From lowered code to a bundle: cubins, the C stub, its headers and the manifest."""
