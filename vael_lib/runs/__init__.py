"""Starting, storing and opening runs."""
