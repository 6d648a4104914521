"""These scripts measure how much time, memory and disk space an audit takes."""
