"""What patches a framework or registers with it. Each module imports its own on use."""
