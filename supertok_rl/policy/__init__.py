"""Extending a model with supertokens, and teaching them."""
