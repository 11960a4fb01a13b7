"""The frozen data that passes between the parts."""
