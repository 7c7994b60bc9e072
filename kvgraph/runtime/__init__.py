"""What a call runs on: its execution context, threads, communicator, send buffers and shuffle."""
