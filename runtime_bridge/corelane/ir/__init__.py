"""The `coreai` dialect. Of this package only `builder` is public."""
