"""What runs in the child process, which never imports torch: parse, ground and compile."""
