"""The nine move categories and the one streaming reader."""
