"""The `corelane` command: argument handling and display only."""
