"""Selecting supertokens from traces."""
