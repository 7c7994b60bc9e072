"""What runs in the caller's process: calls, attempts, and handles to graphs and results."""
