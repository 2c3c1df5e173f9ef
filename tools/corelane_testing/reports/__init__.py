"""The one report that every diagnosis gives, and the forms that it is written in."""
